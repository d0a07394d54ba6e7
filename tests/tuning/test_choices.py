"""Kernels are chosen by timing, once, and a run keeps its choice."""

import pytest
import torch

from mmcompat import choices
from mmcompat.checkpoints import loading
from mmcompat.tuning import timing
from tests import support
from tests.tuning.test_regions import block, picture, twins


@pytest.fixture
def timings(monkeypatch, tmp_path):
    calls, measure = [], timing._measure
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(timing, "_measure", lambda: calls.append(1) or measure())
    timing._cached.cache_clear()
    yield calls
    timing._cached.cache_clear()


def test_a_machine_is_timed_once_whatever_the_sizes_and_draws_nothing(timings):
    _, tuned = twins(block())
    state = torch.get_rng_state()
    for side in (8, 28, 41):
        tuned(picture(side=side))
        timing._cached.cache_clear()  # as in a new process
    assert timings == [1] and torch.equal(state, torch.get_rng_state())
    assert timing.of_this_machine().keys() == choices.DEFAULTS.keys()


def test_a_deterministic_run_is_not_timed(timings, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    twins(block())[1](picture())
    assert not timings


@support.once
def test_a_resumed_run_keeps_its_checkpoints_choices(shapes, tmp_path):
    draft = support.tiny(shapes, epochs=2)
    draft.settings["mmcompat_cfg"] = dict(validate=False)
    draft.settings["checkpoint_config"]["interval"] = 1
    config, first = draft.write(tmp_path / "config.py"), tmp_path / "epoch_1.pth"
    support.passes(support.tool("train", config, "--work-dir", tmp_path))
    checkpoint = loading.load(str(first), "cpu", "")
    assert checkpoint["meta"]["mmcompat"]["choices"].keys() == choices.DEFAULTS.keys()
    others = checkpoint["meta"]["mmcompat"]["choices"] = dict.fromkeys(choices.DEFAULTS, 7)
    torch.save(checkpoint, first)
    (tmp_path / "epoch_2.pth").unlink()
    support.passes(support.tool("train", config, "--work-dir", tmp_path, *support.resume_flags()))
    assert loading.load(str(tmp_path / "epoch_2.pth"), "cpu", "")["meta"]["mmcompat"]["choices"] == others

"""What ranks send each other."""

import json
import os
import pickle
from pathlib import Path

import pytest
import torch

from devtools import forked
from devtools.installed import ASIDE, dialect
from mmcompat import UserError
from mmcompat.checkpoints.loading import load
from mmcompat.distributed import graphs, messages
from mmcompat.findings import Entry, Severity
from mmcompat.versions import satisfied
from tests.checkpoints.test_loading import Calls
from tests.support import (
    on_ranks,
    only_line_3,
    passes,
    resume_flags,
    same_weights,
    tiny,
    tool,
    torchrun,
    without_compiled,
)

needs_bf16 = pytest.mark.skipif(not satisfied("torch>=2.1"), reason="older Gloo has no bfloat16")


@needs_bf16
def test_on_two_nodes_of_several_ranks(tmp_path):
    on_ranks(Path(__file__).parent / "ranks/exchange.py", tmp_path, ranks=5)


def test_unused_and_recomputed_layers_get_one_process_gradients():
    on_ranks(Path(__file__).parent / "ranks/unused.py")


def test_a_message_runs_no_code(tmp_path):
    sound = [Entry("paths", "a").at(Severity.ERROR), {1, 2}, range(3), b"", torch.Size([2])]
    assert messages.decode(messages.encode(sound)) == sound
    for unsound in (Calls(os.mkdir, str(tmp_path / "marker")), Calls(eval, "1"), torch.ones(1)):
        with pytest.raises(UserError, match="not plain data"):
            messages.decode(pickle.dumps(unsound))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("way, ranks", [("exact", 3), ("low-rank", 2), pytest.param("bf16", 2, marks=needs_bf16)])
def test_a_resumed_run_ends_with_the_same_weights(way, ranks, shapes, tmp_path):
    draft = tiny(shapes, epochs=2)
    draft.settings["mmcompat_cfg"] = dict(gradients=way, validate=False)
    dialect.saving(draft.settings).update(interval=1, max_keep_ckpts=-1)
    config, first, second = draft.write(tmp_path / "config.py"), tmp_path / "first", tmp_path / "second"
    passes(tool("train", config, "--work-dir", first, *dialect.seed_flags(0), ranks=ranks))
    assert ("mmcompat_feedback" in load(first / "epoch_1.pth")["meta"]) == (way != "exact")
    passes(tool("train", config, "--work-dir", second, *resume_flags(first / "epoch_1.pth"), ranks=ranks))
    assert same_weights(first / "epoch_2.pth", second / "epoch_2.pth")


@only_line_3
@pytest.mark.patch("metric-files")
def test_videos_are_gathered_without_a_shared_folder(tmp_path):
    (tmp_path / "rank.py").write_text(
        f"""
import os
from mmengine.dist import init_dist
from mmdet.evaluation.metrics.base_video_metric import collect_tracking_results
os.makedirs(own := {str(tmp_path)!r} + "/" + os.environ["RANK"])
os.chdir(own)
init_dist("pytorch")
assert collect_tracking_results([os.environ["RANK"]] * 2) in (None, list("0011"))
"""
    )
    passes(forked.run_script(tmp_path / "rank.py", [], forked.torchrun_environment(2), grace=2))


@only_line_3
@without_compiled
@pytest.mark.patch("metric-files")
def test_metrics_that_write_files_score_alike_without_a_shared_folder(tmp_path):
    script, env = Path(__file__).parent / "ranks/metrics.py", dict(PYTHONPATH=str(ASIDE / "sisters"))
    for ranks in (1, 2):
        passes(torchrun(script, tmp_path / str(ranks), ranks=ranks, env=env))
    alone, together = (json.loads((tmp_path / ranks / "0/scores.json").read_text()) for ranks in "12")
    assert alone == together and all(0 < next(iter(scores.values())) < 100 for scores in alone)


@pytest.mark.skipif(not satisfied("torch>=2.10"), reason="older torch may not let nodes be renumbered")
@pytest.mark.parametrize("has_other_backward", [False, True])
def test_a_shared_heads_last_layer_is_finished_first(has_other_backward):
    class Other(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, maps: maps + 0), staticmethod(lambda _, gradient: gradient)

    torch.manual_seed(0)
    weights, gradients = [torch.randn(4, 4, requires_grad=True) for _ in range(3)], []
    levels = torch.randn(3, 5, 4)
    for is_ordered in (False, True):
        seen, loss = [], 0
        for maps in levels:
            for layer, weight in enumerate(weights):
                maps = (maps @ weight).sin()
                maps.register_hook(lambda _, layer=layer, seen=seen: seen.append(layer))
            loss = loss + (Other.apply(maps) if has_other_backward else maps).sum()
        if is_ordered:
            graphs.finish_weights_early(graphs.nodes_of(loss))
        gradients.append(torch.autograd.grad(loss, weights))
    assert seen == ([2, 1, 0] * 3 if has_other_backward else [2, 2, 2, 1, 1, 1, 0, 0, 0])
    torch.testing.assert_close(*gradients)

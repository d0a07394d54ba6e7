"""Stops, resumes and failures of whole runs."""

import json
import shutil

import pytest
import torch

from devtools import kills
from devtools.installed import LINE, dialect, draft_over
from mmcompat.checkpoints.loading import load
from mmcompat.interfaces import Data, Split
from tests import support
from tests.support import passes, python, resume_flags, same_weights, stops, tiny, tool


def variant(base, path, fault=None, **settings):
    draft = draft_over(base)
    if fault:
        draft.settings["custom_imports"] = dict(imports=["tests.training.faults"])
        draft.settings["custom_hooks"] = [*draft.settings.get("custom_hooks", []), dict(type="Fault", **fault)]
    draft.settings.update(settings)
    return draft.write(path)


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    """Two epochs of two steps, with EMA, SyncBN and persistent workers."""
    folder, draft = tmp_path_factory.mktemp("unbroken"), tiny(shapes, epochs=2)
    dialect.set_loaders(draft.settings, 2, workers=1)
    draft.settings["model"]["backbone"]["norm_cfg"] = dict(type="SyncBN")
    if LINE == 2:
        draft.settings["custom_hooks"] = [dict(type="ExpMomentumEMAHook", momentum=0.1, priority=49)]
        draft.settings["checkpoint_config"]["interval"] = 1
    else:
        draft.settings["custom_hooks"] = [dict(type="EMAHook", momentum=0.1, priority=49)]
        draft.settings["default_hooks"]["checkpoint"]["interval"] = 1
    passes(tool("train", draft.write(folder / "base.py"), "--work-dir", folder / "run", *dialect.seed_flags(0)))
    return folder


def test_resumes_from_another_nodes_disk_past_a_damaged_file_to_the_same_weights(unbroken, tmp_path):
    shutil.copytree(unbroken / "run", tmp_path / "node1", symlinks=True)
    with open(tmp_path / "node1/epoch_2.pth", "r+b") as newest:
        newest.seek(300_000)
        newest.write(b"rot")
    first = load(tmp_path / "node1/epoch_1.pth")
    first["meta"]["config"] = f"open({str(tmp_path / 'marker')!r}, 'w')"
    torch.save(first, tmp_path / "node1/epoch_1.pth")
    output = passes(tool("train", unbroken / "base.py", "--work-dir", tmp_path / "node{rank}", *resume_flags()))
    assert "skipped the damaged checkpoint" in output and not (tmp_path / "marker").exists()
    assert same_weights(tmp_path / "node0/epoch_2.pth", unbroken / "run/epoch_2.pth")


def test_sigterm_saves_mid_epoch_and_the_rest_of_it_is_trained(unbroken, tmp_path):
    config = variant(unbroken / "base.py", tmp_path / "c.py", dict(what="signal the launcher", iteration=2))
    flags = ["--work-dir", tmp_path / "run", *dialect.seed_flags(0)]
    run = python("-m", "mmcompat", "train", config, "--nproc", 2, "--max-restarts", 1, *flags, cwd=support.ROOT)
    assert run.returncode == 143 and "saved epoch_1_iter_3.pth" in run.stdout, run.stdout[-3000:]
    passes(tool("train", unbroken / "base.py", "--work-dir", tmp_path / "run", *resume_flags()))
    assert same_weights(tmp_path / "run/epoch_2.pth", unbroken / "run/epoch_2.pth")


def test_resumes_on_another_number_of_ranks(unbroken, tmp_path):
    flags = ["--work-dir", tmp_path, *resume_flags(unbroken / "run/epoch_1.pth")]
    passes(tool("train", unbroken / "base.py", *flags, ranks=1))
    ours, theirs = load(tmp_path / "epoch_2.pth"), load(unbroken / "run/epoch_2.pth")
    assert (ours["meta"]["iter"], theirs["meta"]["iter"]) == (8, 4)


@pytest.mark.patch("first-run-weights")
def test_a_first_run_keeps_load_from_under_resume(trained, tmp_path):
    config = variant(trained / "config.py", tmp_path / "c.py", load_from=str(trained / "epoch_2.pth"))
    assert "gave 100% of the weights" in passes(tool("train", config, "--work-dir", tmp_path, *resume_flags(), ranks=1))


@pytest.mark.patch("save", "save-then-remove")
def test_a_full_disk_leaves_the_last_checkpoint(unbroken, tmp_path):
    draft = draft_over(variant(unbroken / "base.py", tmp_path / "b.py", dict(what="full disk", iteration=5, rank=0)))
    (draft.settings.get("checkpoint_config") or draft.settings["default_hooks"]["checkpoint"])["max_keep_ckpts"] = 1
    stops(
        tool("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path / "run", ranks=1), "Cannot save", "epoch_2"
    )
    assert [path.name for path in (tmp_path / "run").glob("*epoch*")] == ["epoch_1.pth"]


@pytest.mark.patch("losses", "runner-events")
def test_a_loss_that_is_not_finite_ends_every_rank(trained, tmp_path):
    config = variant(trained / "config.py", tmp_path / "c.py", dict(what="nan", iteration=1))
    run = tool("train", config, "--work-dir", tmp_path / "run")
    assert run.statuses == [1, 1] and "Traceback" not in run.output, run.output[-3000:]
    assert "on rank 1: loss_cls is nan" in run.output and "/train/" in run.output.partition("The batch:")[2]
    assert not list(tmp_path.glob("run/*.pth"))


def test_a_stalled_peer_is_reported(trained, tmp_path):
    fault = dict(what="SIGSTOP", iteration=1)
    config = variant(trained / "config.py", tmp_path / "c.py", fault, mmcompat_cfg=dict(peer_timeout=8))
    run = tool("train", config, "--work-dir", tmp_path, grace=0)
    assert run.statuses[0] == 1 and "8 s (mmcompat_cfg's peer_timeout)" in run.output, run.output[-3000:]


def test_a_metrics_pool_can_end_its_workers(trained, tmp_path):
    config = variant(trained / "config.py", tmp_path / "c.py", dict(what="end a child", iteration=1))
    passes(tool("train", config, "--work-dir", tmp_path))


def test_a_batch_without_instances_does_not_break_ddp(shapes, tmp_path):
    with open(shapes.train.annotations) as file:
        coco = json.load(file)
    coco["annotations"] = coco["annotations"][:1]
    (tmp_path / "train.json").write_text(json.dumps(coco))
    draft = tiny(
        Data(shapes.classes, Split(str(tmp_path / "train.json"), shapes.train.images), shapes.val, shapes.test)
    )
    train = dialect.dataset_of(draft.settings, "train")
    train.get("filter_cfg", train)["filter_empty_gt"] = False
    passes(tool("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path))


@pytest.mark.patch("same-job")
def test_ranks_that_differ_stop_at_the_start(shapes, tmp_path):
    for rank in range(2):
        with open(shapes.train.annotations) as file:
            coco = json.load(file)
        coco["annotations"][0]["bbox"][0] += rank
        (tmp_path / f"{rank}.json").write_text(json.dumps(coco))
        draft = tiny(
            Data(shapes.classes, Split(f"{tmp_path}/{rank}.json", shapes.train.images), shapes.val, shapes.test)
        )
        draft.settings["model"]["mask_head"]["stacked_convs"] += rank
        draft.write(tmp_path / f"{rank}.py")
    run = tool("train", tmp_path / "{rank}.py", "--work-dir", tmp_path / "run")
    stops(run, "model.mask_head.stacked_convs is 2 on rank 0 and 3 on rank 1", "train's annotation file")


def test_killed_ranks_restart_from_this_jobs_checkpoints(trained, shapes, tmp_path):
    (tmp_path / "run").mkdir()
    stranger = load(trained / "epoch_2.pth")
    stranger["meta"].update(epoch=50, iter=100)
    torch.save(stranger, tmp_path / "run/epoch_50.pth")
    config = kills.saving_every_epoch(tiny(shapes, epochs=3)).write(tmp_path / "c.py")
    kills.run_job(config, tmp_path / "run", ["save", 0.3])
    assert load(tmp_path / "run/epoch_3.pth")["meta"]["iter"] == 6

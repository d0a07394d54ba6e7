"""What a resumed run finds, and the state that it keeps."""

import pytest
import torch

from devtools.installed import LINE, dialect, draft_over
from mmcompat.checkpoints.loading import load
from tests import support
from tests.support import only_line_2, only_line_3, passes, resume_flags, same_weights, stops, tiny, tool
from tests.training.test_survival import variant


def saving(draft):
    return draft.settings.get("checkpoint_config") or draft.settings["default_hooks"]["checkpoint"]


def train(config, work_dir, *flags, **options):
    return tool("train", config, "--work-dir", work_dir, *flags, *dialect.seed_flags(0), **options)


def stopped_at(iteration, config, work_dir, ranks):
    fault = dict(what="SIGTERM", iteration=iteration, rank=0)
    run = train(variant(config, config.with_name(f"stop{iteration}.py"), fault), work_dir, *resume_flags(), ranks=ranks)
    assert run.statuses == [143] * ranks, run.output[-3000:]


@pytest.mark.patch("save-resumable")
def test_accumulated_gradients_survive_and_interim_checkpoints_are_pruned(shapes, tmp_path):
    draft = tiny(shapes, epochs=3)
    saving(draft).update(interval=1, max_keep_ckpts=2)
    if LINE == 2:
        draft.settings["optimizer_config"].update(type="GradientCumulativeOptimizerHook", cumulative_iters=3)
    else:
        draft.settings["optim_wrapper"]["accumulative_counts"] = 3
    config = draft.write(tmp_path / "c.py")
    passes(train(config, tmp_path / "unbroken"))
    for iteration in (0, 4):
        stopped_at(iteration, config, tmp_path / "run", ranks=2)
    passes(train(config, tmp_path / "run", *resume_flags()))
    assert sorted(path.name for path in tmp_path.glob("run/epoch*")) == ["epoch_2.pth", "epoch_3.pth"]
    assert same_weights(tmp_path / "run/epoch_3.pth", tmp_path / "unbroken/epoch_3.pth")
    # A periodic save can fall between two optimiser steps too.
    passes(train(config, tmp_path / "again", *resume_flags(tmp_path / "unbroken/epoch_2.pth")))
    assert same_weights(tmp_path / "again/epoch_3.pth", tmp_path / "unbroken/epoch_3.pth")


def test_a_changed_out_dir_and_another_suffix(shapes, tmp_path):
    for epochs, folder in ((1, "first"), (2, "second")):
        draft = tiny(shapes, epochs)
        saving(draft).update(interval=1, out_dir=str(tmp_path / folder), filename_tmpl="epoch_{}.pt")
        passes(train(draft.write(tmp_path / f"{folder}.py"), tmp_path / "run", *resume_flags(), ranks=1))
    assert [path.name for path in tmp_path.glob("second/run/epoch*")] == ["epoch_2.pt"]


def test_the_rate_follows_the_ranks_in_a_run_by_iterations(shapes, tmp_path):
    draft = tiny(shapes)
    support.by_iterations(draft.settings, iterations=4, save_every=2)
    draft.settings["auto_scale_lr"] = dict(enable=True, base_batch_size=2)
    config = draft.write(tmp_path / "c.py")
    passes(train(config, tmp_path / "one", ranks=1))
    passes(train(config, tmp_path / "two", *resume_flags(tmp_path / "one/iter_2.pth")))
    one, two = (load(tmp_path / name / "iter_4.pth")["optimizer"]["param_groups"][0]["lr"] for name in ("one", "two"))
    assert two == pytest.approx(2 * one)


@only_line_2
def test_what_hooks_keep_in_the_meta_is_kept(trained, tmp_path):
    checkpoint = load(trained / "epoch_1.pth")
    checkpoint["meta"]["fp16"] = dict(loss_scaler=dict(scale=64.0))
    torch.save(checkpoint, tmp_path / "epoch_1.pth")
    passes(train(trained / "config.py", tmp_path, *resume_flags(), ranks=1))
    assert load(tmp_path / "epoch_2.pth")["meta"]["fp16"] == checkpoint["meta"]["fp16"]


def test_infinite_weights_do_not_replace_the_last_checkpoint(shapes, tmp_path):
    draft = tiny(shapes, epochs=2)
    saving(draft).update(interval=1, max_keep_ckpts=1)
    dialect.set_optimizer(draft.settings, dict(type="SGD", lr=0.001), 1)
    draft.settings.get("optimizer_config", {})["grad_clip"] = None
    draft.settings.get("optim_wrapper", {})["clip_grad"] = None
    fault = dict(what="infinite gradient", iteration=7, rank=0)
    config = variant(draft.write(tmp_path / "b.py"), tmp_path / "c.py", fault)
    stops(train(config, tmp_path / "run", ranks=1), "was not saved", "not finite")
    assert [path.name for path in tmp_path.glob("run/epoch*")] == ["epoch_1.pth"]


def test_a_layer_that_no_rank_uses_does_not_decay(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["model"]["backbone"]["out_indices"] = (0, 1, 2)
    draft.settings["model"]["neck"]["in_channels"].pop()
    dialect.set_optimizer(draft.settings, dict(type="SGD", lr=0.01, weight_decay=10), 10)
    passes(train(draft.write(tmp_path / "c.py"), tmp_path))
    weights = load(tmp_path / "epoch_1.pth")["state_dict"]
    assert (weights["backbone.layer4.0.bn1.weight"] == 1).all() and (weights["backbone.layer3.0.bn1.weight"] < 1).all()


@only_line_3
@pytest.mark.parametrize("backend", ["local", "elsewhere"])
def test_saving_with_backend_args(backend, trained, tmp_path):
    draft = draft_over(trained / "config.py")
    draft.add_import("tests.training.faults")
    saving(draft).update(backend_args=dict(backend=backend), max_keep_ckpts=1)
    passes(train(draft.write(tmp_path / "c.py"), tmp_path / "run", ranks=1))
    (saved,) = tmp_path.glob("run/epoch*")
    assert saved.name == "epoch_2.pth" + ".stored" * (backend != "local") and load(saved)["meta"]["epoch"] == 2


@pytest.mark.patch("save-pointer")
def test_the_pointer_is_never_absent_or_empty(tmp_path):
    if LINE == 2:
        import mmcv

        mmcv.symlink("epoch_1.pth", tmp_path / "latest.pth")
        with pytest.raises(ValueError):
            mmcv.symlink("cut\0short", tmp_path / "latest.pth")
        assert (tmp_path / "latest.pth").is_symlink()
    else:
        from mmengine.hooks import checkpoint_hook

        (tmp_path / "last_checkpoint").write_text("epoch_1.pth")
        with vars(checkpoint_hook).get("open", open)(tmp_path / "last_checkpoint", "w"):
            assert (tmp_path / "last_checkpoint").read_text() == "epoch_1.pth"


@only_line_2
@pytest.mark.patch("yolox-late-resume")
def test_yolox_resumed_after_its_switch_has_switched():
    from types import SimpleNamespace as Holder

    from mmdet.core.hook import YOLOXModeSwitchHook

    skipped, head = [], Holder(use_l1=False)
    loader, logger = Holder(dataset=Holder(update_skip_type_keys=skipped.extend)), Holder(info=print)
    runner = Holder(epoch=9, max_epochs=10, model=Holder(bbox_head=head), data_loader=loader, logger=logger)
    YOLOXModeSwitchHook(num_last_epochs=3).before_train_epoch(runner)
    assert head.use_l1 and "Mosaic" in skipped

"""Choosing where mmengine's runner starts, and putting a checkpoint into it exactly where it stopped."""

from __future__ import annotations

import itertools
from typing import Any

from mmcompat.checkpoints.latest import SaveLocations
from mmcompat.integrations.engine.runners import MmengineRunnerView, reading_for_resume
from mmcompat.interfaces import Config, ConfigDict
from mmcompat.patching import Original, wraps
from mmcompat.training import resuming
from mmcompat.training.run import Run, current_run
from mmcompat.versions import MMCV_2

_LOOPS = "mmengine.runner.loops"
_KEPT = "`--resume` keeps `load_from` for a first run, which has nothing to resume."


def choose_start(run: Run, runner: Any) -> None:
    """Collective."""
    name, weights = None, runner._load_from
    if run.training:
        explicit = runner._load_from if runner._resume else None
        cleared = vars(runner.cfg).get("mmcompat_load_from") if runner._resume else None
        weights = None if explicit else runner._load_from or cleared
        saving = getattr(MmengineRunnerView(runner, training=False).checkpoint_hook, "__dict__", {})
        request = resuming.ResumeRequest(
            explicit, bool(runner._resume), SaveLocations.of(runner.work_dir, saving, weights)
        )
        name = resuming.decide(run, request, runner.seed)
        runner._resume = name is not None
    runner._load_from = name or resuming.share(run, weights)


@wraps("first-run-weights", "mmengine.config.config:Config.__setattr__", MMCV_2, _KEPT)
def remember_load_from(original: Original, config: Config, name: str, value: object) -> None:
    """tools/train.py clears it under --resume."""
    if name == "load_from" and value is None and config.get("resume") and config.get("load_from"):
        config.__dict__["mmcompat_load_from"] = config["load_from"]
    original(config, name, value)


@wraps("resume", "mmengine.runner.runner:Runner.resume", MMCV_2)
def resume(original: Original, runner: Any, *args: Any, **kwargs: Any) -> None:
    run, in_epochs = current_run(), MmengineRunnerView(runner, training=False).counts_epochs()
    fresh: list[ConfigDict] = []  # the optimiser's groups, where the saved schedule does not fit this run

    def adjust(content: ConfigDict) -> None:
        if run is None or run.resumed is None:
            return
        has_changed, groups = False, runner.optim_wrapper.param_groups
        if in_epochs:
            content["meta"]["iter"], has_changed = resuming.place_in_epoch(run, len(runner.train_dataloader))
        if isinstance(groups, list) and (
            has_changed
            or resuming.is_rescaled(run, content.get("optimizer"), groups[0].get("initial_lr", groups[0]["lr"]))
        ):
            fresh.extend({key: value for key, value in group.items() if key != "params"} for group in groups)
            content.pop("param_schedulers", None)

    with reading_for_resume(runner, adjust):
        original(runner, *args, **kwargs)
    if not fresh:
        return
    # The saved schedulers count in epochs of the old length, or from the old rate, so new ones are wound forward.
    for group, values in zip(runner.optim_wrapper.param_groups, fresh):
        group.update(values)
    for done in range(1, runner.iter + 1):
        ends_epoch = in_epochs and done % len(runner.train_dataloader) == 0
        for scheduler in sorted(runner.param_schedulers or [], key=lambda scheduler: scheduler.by_epoch):
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()


def _batches_done_before() -> int:
    run = current_run()
    return 0 if run is None else run.position.batches_done_before


@wraps("resume", f"{_LOOPS}:EpochBasedTrainLoop.run_iter", MMCV_2)
def count_from_the_epochs_start(original: Original, loop: Any, idx: int, data_batch: Any) -> None:
    original(loop, idx + _batches_done_before(), data_batch)


@wraps("resume", f"{_LOOPS}:IterBasedTrainLoop.run", MMCV_2)
def discard_without_loading(original: Original, loop: Any) -> Any:
    """The loop takes and discards every batch trained on so far. The sampler has passed over them already."""
    if _batches_done_before():
        if hasattr(loop.dataloader_iterator, "skip_iter"):  # onedl-mmengine
            loop.dataloader_iterator.skip_iter = lambda count: None
        else:
            loop.dataloader_iterator = itertools.chain(itertools.repeat(None, loop.iter), loop.dataloader_iterator)
    return original(loop)

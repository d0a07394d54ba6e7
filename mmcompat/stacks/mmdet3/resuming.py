"""Resuming this line's runner exactly where it stopped."""

from __future__ import annotations

import itertools
from typing import Any

from mmcompat.patching import arguments, wraps
from mmcompat.stacks import LINE_3, adapter
from mmcompat.stacks.common import checkpoints, run

_LOOPS = "mmengine.runner.loops"
_REASON = "A resumed run repeats no iteration, follows a change of world size, and runs no config text."


@wraps("resume", "mmengine.runner.runner:Runner.resume", LINE_3, _REASON)
def resume(original: Any, runner: Any, filename: str, *args: Any, **kwargs: Any) -> None:
    from mmcompat.stacks.common.resume import is_rescaled, place_in_epoch

    content = checkpoints.provided.get(filename) or adapter("api").read_checkpoint(filename)
    checkpoints.provided[filename] = content
    content["meta"].pop("config", None)  # upstream would run it
    current = run.current
    if current is None or current.resumed is None:
        original(runner, filename, *args, **kwargs)
        return
    schedulers, has_changed = runner.param_schedulers or [], False
    in_epochs = adapter("runners").counts_epochs(runner)
    if in_epochs:
        content["meta"]["iter"], has_changed = place_in_epoch(current, len(runner.train_dataloader))
    groups = runner.optim_wrapper.param_groups
    if not isinstance(groups, list) or not (
        has_changed or is_rescaled(current, content.get("optimizer"), groups[0].get("initial_lr", groups[0]["lr"]))
    ):
        original(runner, filename, *args, **kwargs)
        return
    # The saved schedulers count in epochs of the old length, or from the old rate, so new ones are wound forward.
    fresh = [{key: value for key, value in group.items() if key != "params"} for group in groups]
    call = arguments(original, runner, filename, *args, **kwargs)
    call.arguments["resume_param_scheduler"] = False
    original(*call.args, **call.kwargs)
    for group, values in zip(runner.optim_wrapper.param_groups, fresh):
        group.update(values)
    for done in range(1, runner.iter + 1):
        ends_epoch = in_epochs and done % len(runner.train_dataloader) == 0
        for scheduler in sorted(schedulers, key=lambda scheduler: scheduler.by_epoch):
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()


@wraps("resume", f"{_LOOPS}:EpochBasedTrainLoop.run_iter", LINE_3, _REASON)
def count_from_the_epochs_start(original: Any, loop: Any, idx: int, data_batch: Any) -> None:
    original(loop, idx + (run.current.batches_done_before if run.current else 0), data_batch)


@wraps("resume", f"{_LOOPS}:IterBasedTrainLoop.run", LINE_3, _REASON)
def discard_without_loading(original: Any, loop: Any) -> Any:
    """The loop takes and discards every batch trained on so far. The sampler has passed over them already."""
    if run.current is not None and run.current.batches_done_before:
        if hasattr(loop.dataloader_iterator, "skip_iter"):  # onedl-mmengine
            loop.dataloader_iterator.skip_iter = lambda count: None
        else:
            loop.dataloader_iterator = itertools.chain(itertools.repeat(None, loop.iter), loop.dataloader_iterator)
    return original(loop)

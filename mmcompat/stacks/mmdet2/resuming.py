"""Resuming this line's runners exactly where they stopped."""

from __future__ import annotations

from typing import Any

from mmcompat.checkpoints.run_state import GRADIENTS_KEY, KEY, saved_state_of
from mmcompat.patching import Overlay, arguments, wraps
from mmcompat.stacks import LINE_2, adapter
from mmcompat.stacks.common import checkpoints, run
from mmcompat.stacks.common.events import on
from mmcompat.stacks.common.weights import unwrapped

_ITERATIONS = "mmcv.runner.iter_based_runner:IterBasedRunner"
_REASON = "A resumed run repeats no iteration, keeps its EMA and its own meta, and runs no config text."
_OF_ONE_SAVE = ("epoch", "iter", "time", "mmcv_version", KEY, GRADIENTS_KEY)
_averages: dict[str, Any] = {}  # EMA's buffers, which do not exist until the hooks start


@wraps("resume", ["mmcv.runner.base_runner:BaseRunner.resume", f"{_ITERATIONS}.resume"], LINE_2, _REASON)
def resume(original: Any, runner: Any, checkpoint: str, *args: Any, **kwargs: Any) -> None:
    from mmcompat.stacks.common.resume import is_rescaled, place_in_epoch

    content = checkpoints.provided.get(checkpoint) or adapter("api").read_checkpoint(checkpoint)
    checkpoints.provided[checkpoint] = content
    content["meta"].pop("config", None)  # upstream would run it
    _averages.update({key: value for key, value in content["state_dict"].items() if key.startswith("ema_")})
    meta, own_meta = dict(content["meta"]), dict(runner.meta or {})
    rates = [group["lr"] for group in getattr(runner.optimizer, "param_groups", ())]
    call = arguments(original, runner, checkpoint, *args, **kwargs)
    call.arguments["map_location"] = "cpu"  # the model and the optimiser move what they take
    original(*call.args, **call.kwargs)
    # Hooks keep their state there, such as the loss scale. A scaler that was switched off saved none.
    kept = {key: value for key, value in meta.items() if key not in _OF_ONE_SAVE}
    if kept.get("fp16") == dict(loss_scaler={}):
        del kept["fp16"]
    runner.meta = {**kept, **own_meta, "hook_msgs": meta.get("hook_msgs", {})}
    current = run.current if run.current is not None and run.current.resumed is not None else None
    has_changed = bool(current and rates and is_rescaled(current, content.get("optimizer"), rates[0]))
    if not adapter("runners").counts_epochs(runner):
        runner._iter = runner._inner_iter = iterations_done(meta)
    elif current is not None and current.batches is not None:
        runner._iter, _ = place_in_epoch(current, len(current.batches))
    if has_changed:
        for group, rate in zip(runner.optimizer.param_groups, rates):
            group.update(initial_lr=rate, lr=rate)


def iterations_done(meta: Any) -> int:
    """Stock's IterBasedRunner saves the number of the iteration that it is in."""
    return int(meta["iter"]) + (saved_state_of(meta) is None)


@on("before_run")
def restore_averages(runner: Any) -> None:
    buffers = dict(unwrapped(runner.model).named_buffers()) if _averages else {}
    for name in _averages.keys() & buffers.keys():
        buffers[name].copy_(_averages[name])
    _averages.clear()
    before = saved_state_of(run.current.resumed or {}) if run.current else None
    if buffers and before and before.batches_into_epoch:
        # Between epochs the averages stand in the model, and an epoch starts by swapping them out.
        for hook in runner.hooks:
            if hasattr(hook, "_swap_ema_parameters"):
                hook._swap_ema_parameters()


@on("before_train_iter", when="before")
def count_from_the_epochs_start(runner: Any) -> None:
    if run.current is not None and run.current.mark.epoch_length and hasattr(runner, "_inner_iter"):
        runner._inner_iter += run.current.batches_done_before


@wraps(
    "yolox-late-resume",
    "mmdet.core.hook.yolox_mode_switch_hook:YOLOXModeSwitchHook.before_train_epoch",
    LINE_2,
    "A run resumed after YOLOX's switch has mosaic off and the L1 loss on.",
)
def switch_after_resume(original: Any, hook: Any, runner: Any) -> None:
    switch_epoch = runner.max_epochs - hook.num_last_epochs - 1
    is_overdue = runner.epoch > switch_epoch >= 0 and not unwrapped(runner.model).bbox_head.use_l1
    original(hook, Overlay(runner, epoch=switch_epoch) if is_overdue else runner)

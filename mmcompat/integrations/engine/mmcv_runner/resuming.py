"""Putting a checkpoint into one of mmcv 1.x's runners, exactly where it stopped."""

from __future__ import annotations

from typing import Any, Mapping

from mmcompat.checkpoints.run_state import GRADIENTS_KEY, KEY, saved_state_of
from mmcompat.integrations.engine.runners import reading_for_resume, view_of
from mmcompat.patching import Original, arguments, wraps
from mmcompat.structure import unwrapped
from mmcompat.training.resuming import is_rescaled, place_in_epoch
from mmcompat.training.run import current_run
from mmcompat.versions import MMCV_1

_ITERATIONS = "mmcv.runner.iter_based_runner:IterBasedRunner"
_REASON = (
    "A resumed run repeats no iteration, keeps its hooks' state, follows a change of ranks, and runs no config text."
)
_OF_ONE_SAVE = ("epoch", "iter", "time", "mmcv_version", KEY, GRADIENTS_KEY)


@wraps("resume", ["mmcv.runner.base_runner:BaseRunner.resume", f"{_ITERATIONS}.resume"], MMCV_1, _REASON)
def resume(original: Original, runner: Any, checkpoint: str, *args: Any, **kwargs: Any) -> None:
    run, own_meta = current_run(), dict(runner.meta or {})
    rates = [group["lr"] for group in getattr(runner.optimizer, "param_groups", ())]
    call = arguments(original, runner, checkpoint, *args, **kwargs)
    call.arguments["map_location"] = "cpu"  # the model and the optimiser move what they take
    with reading_for_resume(runner) as content:
        original(*call.args, **call.kwargs)
    meta = content["meta"]
    # EMA's buffers do not exist until the hooks start.
    runner.mmcompat_averages = {key: value for key, value in content["state_dict"].items() if key.startswith("ema_")}
    # Hooks keep their state in the meta, such as the loss scale. A scaler that was switched off saved none.
    kept = {key: value for key, value in meta.items() if key not in _OF_ONE_SAVE}
    if kept.get("fp16") == dict(loss_scaler={}):
        del kept["fp16"]
    runner.meta = {**kept, **own_meta, "hook_msgs": meta.get("hook_msgs", {})}
    if not view_of(runner).counts_epochs():
        runner._iter = runner._inner_iter = iterations_done(meta)
    elif run is not None and run.resumed is not None and run.batches is not None:
        runner._iter, _ = place_in_epoch(run, len(run.batches))
    if run is not None and rates and is_rescaled(run, content.get("optimizer"), rates[0]):
        for group, rate in zip(runner.optimizer.param_groups, rates):
            group.update(initial_lr=rate, lr=rate)


def iterations_done(meta: Mapping[str, Any]) -> int:
    """Stock's IterBasedRunner saves the number of the iteration that it is in."""
    return int(meta["iter"]) + (saved_state_of(meta) is None)


@wraps("resume", "mmcv.runner.base_runner:BaseRunner.call_hook", MMCV_1)
def go_on_mid_epoch(original: Original, runner: Any, fn_name: str) -> None:
    run = current_run()
    if fn_name == "before_train_iter" and run is not None and run.position.saved.epoch_length:
        runner._inner_iter += run.position.batches_done_before
    original(runner, fn_name)
    averages = vars(runner).pop("mmcompat_averages", {}) if fn_name == "before_run" else {}
    for name, buffer in unwrapped(runner.model).named_buffers() if averages else ():
        buffer.copy_(averages.get(name, buffer))
    if averages and run is not None and getattr(saved_state_of(run.resumed or {}), "batches_into_epoch", 0):
        # Between epochs the averages stand in the model, and an epoch starts by swapping them out.
        for hook in runner.hooks:
            getattr(hook, "_swap_ema_parameters", bool)()

"""Mixed-precision configs on the CPU. The tuned layers do the casting, so upstream's own is switched off."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter

_REASON = "`fp16`, `--amp` and `AmpOptimWrapper` mean bfloat16 on a CPU that has it, and float32 on others."


@wraps("mixed-precision", "mmcv.runner.fp16_utils:wrap_fp16_model", LINE_2, _REASON)
def enable_fp16_on_gpus(original: Any, model: Any) -> None:
    if not adapter("api").on_cpu():
        original(model)


@wraps("mixed-precision", "mmcv.runner.hooks.optimizer:Fp16OptimizerHook.__init__", LINE_2, _REASON)
def scale_loss_on_gpus(original: Any, hook: Any, *args: Any, **kwargs: Any) -> None:
    original(hook, *args, **kwargs)
    if adapter("api").on_cpu():
        hook.loss_scaler = type(hook.loss_scaler)(enabled=False)


@wraps("mixed-precision", "mmengine.runner.runner:Runner.build_optim_wrapper", LINE_3, _REASON)
def plain_wrapper_on_cpu(original: Any, runner: Any, optim_wrapper: Any) -> Any:
    if (
        isinstance(optim_wrapper, dict)
        and "AmpOptimWrapper" in str(optim_wrapper.get("type"))
        and adapter("api").on_cpu()
    ):
        kept = {key: value for key, value in optim_wrapper.items() if key not in ("loss_scale", "dtype", "use_fsdp")}
        optim_wrapper = type(optim_wrapper)(kept, type="OptimWrapper")
    return original(runner, optim_wrapper)


@wraps("mixed-precision", "mmengine.runner.loops:autocast", LINE_3, _REASON, local=True)
def autocast_on_gpus(original: Any, *args: Any, enabled: bool = True, **kwargs: Any) -> Any:
    return original(*args, enabled=enabled and not adapter("api").on_cpu(), **kwargs)

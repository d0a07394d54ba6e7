"""Mixed-precision configs on the CPU. The tuned layers do the casting, so upstream's own is switched off."""

from __future__ import annotations

from typing import Any

from mmcompat.integrations.engine.engines import installed_engine
from mmcompat.patching import Original, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_REASON = "`fp16`, `--amp` and `AmpOptimWrapper` mean bfloat16 on a CPU that has it, and float32 on others."


@wraps("mixed-precision", "mmcv.runner.fp16_utils:wrap_fp16_model", MMCV_1, _REASON)
def enable_fp16_on_gpus(original: Original, model: Any) -> None:
    if not installed_engine().on_cpu():
        original(model)


@wraps("mixed-precision", "mmcv.runner.hooks.optimizer:Fp16OptimizerHook.__init__", MMCV_1, _REASON)
def scale_loss_on_gpus(original: Original, hook: Any, *args: Any, **kwargs: Any) -> None:
    original(hook, *args, **kwargs)
    if installed_engine().on_cpu():
        hook.loss_scaler = type(hook.loss_scaler)(enabled=False)


@wraps("mixed-precision", "mmengine.runner.runner:Runner.build_optim_wrapper", MMCV_2, _REASON)
def plain_wrapper_on_cpu(original: Original, runner: Any, optim_wrapper: Any) -> Any:
    if (
        isinstance(optim_wrapper, dict)
        and "AmpOptimWrapper" in str(optim_wrapper.get("type"))
        and installed_engine().on_cpu()
    ):
        kept = {key: value for key, value in optim_wrapper.items() if key not in ("loss_scale", "dtype", "use_fsdp")}
        optim_wrapper = type(optim_wrapper)(kept, type="OptimWrapper")
    return original(runner, optim_wrapper)


@wraps("mixed-precision", "mmengine.runner.loops:autocast", MMCV_2, _REASON, local=True)
def autocast_on_gpus(original: Original, *args: Any, enabled: bool = True, **kwargs: Any) -> Any:
    return original(*args, enabled=enabled and not installed_engine().on_cpu(), **kwargs)

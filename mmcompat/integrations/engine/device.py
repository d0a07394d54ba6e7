"""`device='cpu'`: staying on the CPU of a machine that has a GPU."""

from __future__ import annotations

import os
from typing import Any

from mmcompat import settings
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_REASON = "Follows `device='cpu'` in `mmcompat_cfg`. Apple's MPS, which has no collectives, counts as no GPU for ranks."


def _wants_cpu() -> bool:
    return settings.current().device == "cpu"


@wraps("device", "mmengine.device.utils:get_device", MMCV_2, _REASON)
def chosen_device(original: Original) -> str:
    found = str(original())
    return "cpu" if _wants_cpu() or (found == "mps" and "WORLD_SIZE" in os.environ) else found


@wraps("device", "mmengine.device.utils:is_cuda_available", MMCV_2, _REASON)
def cuda_is_in_use(original: Original) -> bool:
    return not _wants_cpu() and bool(original())


@replaces("device", "mmcv.runner.hooks.logger.text:torch", MMCV_1, _REASON, local=True)
def log_no_gpu_memory(torch: Any) -> Overlay:
    return Overlay(torch, cuda=Overlay(torch.cuda, is_available=lambda: cuda_is_in_use(torch.cuda.is_available)))


@wraps("device", "mmcv.parallel.data_parallel:MMDataParallel.__init__", MMCV_1, _REASON)
def stay_on_cpu(original: Original, wrapper: Any, *args: Any, **kwargs: Any) -> None:
    """torch's DataParallel moves its module to the first GPU."""
    original(wrapper, *args, **kwargs)
    if _wants_cpu() and wrapper.device_ids:
        wrapper.module.cpu()
        wrapper.device_ids = []

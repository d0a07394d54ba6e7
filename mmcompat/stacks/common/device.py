"""`device='cpu'`: staying on the CPU of a machine that has a GPU."""

from __future__ import annotations

import os
from typing import Any

from mmcompat import settings
from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import LINE_2, LINE_3

_REASON = "Follows `device='cpu'` in `mmcompat_cfg`. Apple's MPS, which has no collectives, counts as no GPU for ranks."


def _wants_cpu() -> bool:
    return settings.current().device == "cpu"


@wraps("device", "mmdet.utils.util_distribution:get_device", LINE_2, _REASON)
@wraps("device", "mmengine.device.utils:get_device", LINE_3, _REASON)
def chosen_device(original: Any) -> str:
    found = str(original())
    return "cpu" if _wants_cpu() or (found == "mps" and "WORLD_SIZE" in os.environ) else found


@wraps("device", "mmengine.device.utils:is_cuda_available", LINE_3, _REASON)
def cuda_is_in_use(original: Any) -> bool:
    return not _wants_cpu() and bool(original())


@replaces("device", "mmcv.runner.hooks.logger.text:torch", LINE_2, _REASON, local=True)
def log_no_gpu_memory(torch: Any) -> Overlay:
    return Overlay(torch, cuda=Overlay(torch.cuda, is_available=lambda: cuda_is_in_use(torch.cuda.is_available)))


@wraps("device", "mmcv.parallel.data_parallel:MMDataParallel.__init__", LINE_2, _REASON)
def stay_on_cpu(original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
    """torch's DataParallel moves its module to the first GPU."""
    original(wrapper, *args, **kwargs)
    if _wants_cpu() and wrapper.device_ids:
        wrapper.module.cpu()
        wrapper.device_ids = []

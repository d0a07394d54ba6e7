"""`MMDistributedDataParallel` on the CPU, and on GPUs with torch 2.1 and later."""

from __future__ import annotations

from typing import Any

import torch

from mmcompat.patching import Original, wraps
from mmcompat.versions import MMCV_1

_WRAPPER = "mmcv.parallel.distributed:MMDistributedDataParallel"
_CPU = -1  # mmcv's device id for unwrapping without moving


@wraps(
    "ddp-scatter",
    [f"{_WRAPPER}.{method}" for method in ("train_step", "val_step", "forward")],
    MMCV_1,
    "Unwraps DataContainers when there are no `device_ids`.",
)
def scatter_on_cpu(original: Original, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    if not wrapper.device_ids and (args or kwargs):
        all_args, all_kwargs = wrapper.scatter(args, kwargs, [_CPU])
        if len(all_args) != 1:
            raise ValueError(f"the batch is collated for {len(all_args)} devices: set samples_per_gpu to its size")
        args, kwargs = all_args[0], all_kwargs[0]
    output = original(wrapper, *args, **kwargs)
    # mmcv clears this under no_sync() and never sets it again, which ends the broadcast of buffers for good.
    wrapper.require_forward_param_sync = torch.is_grad_enabled() and wrapper.require_backward_grad_sync
    return output


@wraps(
    "ddp-forward",
    f"{_WRAPPER}._run_ddp_forward",
    [*MMCV_1, "torch>=2"],
    "Evaluation reads `_use_replicated_tensor_module`, which torch removed.",
)
def forward_without_replicas(original: Original, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    vars(wrapper).setdefault("_use_replicated_tensor_module", False)
    return original(wrapper, *args, **kwargs)


@wraps(
    "gpu-scatter",
    "mmcv.parallel._functions:_get_stream",
    [*MMCV_1, "torch>=2.1"],
    "mmcv passes a GPU's number where torch now wants a device.",
    local=True,
)
def stream_of_numbered_gpu(original: Original, device: Any) -> Any:
    return original(torch.device("cuda", device) if isinstance(device, int) else device)

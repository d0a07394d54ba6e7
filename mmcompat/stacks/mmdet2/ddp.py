"""`MMDistributedDataParallel` on the CPU, and on GPUs with torch 2.1 and later."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_2

_WRAPPER = "mmcv.parallel.distributed:MMDistributedDataParallel"
_CPU = -1  # mmcv's device id for unwrapping without moving


@wraps(
    "ddp-scatter",
    [f"{_WRAPPER}.{method}" for method in ("train_step", "val_step", "forward")],
    LINE_2,
    "Unwraps DataContainers when there are no `device_ids`.",
)
def scatter_on_cpu(original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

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
    [*LINE_2, "torch>=2"],
    "Evaluation reads `_use_replicated_tensor_module`, which torch removed.",
)
def forward_without_replicas(original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    vars(wrapper).setdefault("_use_replicated_tensor_module", False)
    return original(wrapper, *args, **kwargs)


@wraps(
    "gpu-scatter",
    "mmcv.parallel._functions:_get_stream",
    [*LINE_2, "torch>=2.1"],
    "mmcv passes a GPU's number where torch now wants a device.",
    local=True,
)
def stream_of_numbered_gpu(original: Any, device: Any) -> Any:
    import torch

    return original(torch.device("cuda", device) if isinstance(device, int) else device)


@wraps("ddp-build", "mmdet.utils.util_distribution:build_ddp", LINE_2, "Accepts the device 'cpu'.")
def build_on_cpu(original: Any, model: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> Any:
    from mmcv.parallel import MMDistributedDataParallel

    if device == "cpu":
        return MMDistributedDataParallel(model, *args, **kwargs)
    return original(model, device, *args, **kwargs)

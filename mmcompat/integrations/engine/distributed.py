"""The process group, the DDP wrapper's device, and gathering."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

import torch

from mmcompat.distributed import group, meeting, threads
from mmcompat.distributed.launchers import torch_environment
from mmcompat.distributed.peers import peer_failures
from mmcompat.distributed.sync_bn import convert_for_cpu
from mmcompat.integrations.engine.engines import installed_engine
from mmcompat.patching import Original, arguments, wraps
from mmcompat.versions import MMCV_1, MMCV_2, satisfied

_GLOO = "Uses Gloo where there is no GPU. Ranks meet anew after a restart, and notice a lost peer."
_BUCKET_MB = 2  # so that a gradient is on its way soon after it is ready
_DEVICE = "Takes a model on the CPU, with its SyncBN. On torch 2.14, keeps the first synchronisation of buffers."
_GATHER = "Gathers results over the network, with no shared folder, and keeps those of unequal parts."


@wraps("process-group", "mmcv.runner.dist_utils:init_dist", MMCV_1, _GLOO)
@wraps("process-group", "mmengine.dist.utils:init_dist", MMCV_2, _GLOO)
def start_group(original: Original, launcher: str, backend: str = "nccl", *args: Any, **options: Any) -> None:
    on_cpu = installed_engine().on_cpu()
    if on_cpu or (torch.cuda.is_available() and options.get("init_backend", "torch") == "torch"):
        options.pop("init_backend", None)
        os.environ.update(torch_environment(launcher, os.environ, options.pop("port", None)))
        if not on_cpu:
            _take_a_gpu()
        meeting.start("gloo" if on_cpu else backend, **options)
    else:
        original(launcher, backend, *args, **options)
    threads.agree_on_shares(may_pin=on_cpu)


def _take_a_gpu() -> None:
    """Slurm may show each rank only its own."""
    number = int(os.environ.get("LOCAL_RANK", os.environ["RANK"])) % torch.cuda.device_count()
    torch.cuda.set_device(number)
    os.environ["LOCAL_RANK"] = str(number)
    if multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method("spawn")  # as upstream does


@wraps("ddp-device", "mmcv.parallel.distributed:MMDistributedDataParallel.__init__", MMCV_1, _DEVICE)
@wraps("ddp-device", "mmengine.model.wrappers.distributed:MMDistributedDataParallel.__init__", MMCV_2, _DEVICE)
def wrap_on_any_device(original: Original, *args: Any, **kwargs: Any) -> None:
    call = arguments(original, *args, **kwargs)
    options = call.arguments.get("kwargs", call.arguments)  # mmengine takes torch's options as **kwargs
    if all(parameter.device.type == "cpu" for parameter in call.arguments["module"].parameters()):
        options.update(device_ids=None, output_device=None)
        options["bucket_cap_mb"] = options.get("bucket_cap_mb") if "bucket_cap_mb" in kwargs else _BUCKET_MB
        convert_for_cpu(call.arguments["module"])
    if satisfied("torch>=2.14") and options.get("forward_sync_buffers") is None:
        options.update(forward_sync_buffers=options.get("broadcast_buffers"), broadcast_buffers=None)
    original(*call.args, **call.kwargs)


@wraps(
    "gather-results",
    [f"mmcv.engine.test:collect_results_{way}" for way in ("cpu", "gpu")],
    MMCV_1,
    _GATHER,
)
@wraps("gather-results", "mmengine.dist.dist:collect_results_cpu", MMCV_2, _GATHER)
def gather(original: Original, result_part: list[Any], size: int, tmpdir: str | None = None) -> list[Any] | None:
    with peer_failures():
        return group.gather_results(result_part, size)


@wraps(
    "patient-evaluation",
    "mmengine.evaluator.metric:broadcast_object_list",
    MMCV_2,
    "The other ranks wait for rank 0's metrics beyond the group's timeout.",
    local=True,
)
def wait_for_metrics(original: Original, *args: Any, **kwargs: Any) -> None:
    group.barrier()
    original(*args, **kwargs)

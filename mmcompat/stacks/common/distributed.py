"""The process group, the DDP wrapper's device, gathering, and loader workers."""

from __future__ import annotations

import os
from typing import Any

from mmcompat import settings
from mmcompat.distributed import threads
from mmcompat.distributed.launchers import torch_environment
from mmcompat.patching import arguments, wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.versions import satisfied

_GLOO = "Uses Gloo where there is no GPU, and gives MPI ranks their local rank."
_DEVICE = "Drops `device_ids` for a model on the CPU. On torch 2.14, keeps the first synchronisation of buffers."
_GATHER = "Gathers results over the network, with no shared folder, and keeps those of unequal parts."
_LOADERS = "Gives a CPU rank its share of the cores, and switches mmcompat on in spawned loader workers."


@wraps("process-group", "mmcv.runner.dist_utils:init_dist", LINE_2, _GLOO)
@wraps("process-group", "mmengine.dist.utils:init_dist", LINE_3, _GLOO)
def start_group(original: Any, launcher: str, backend: str = "nccl", *args: Any, **options: Any) -> None:
    from mmcompat.distributed import group

    if adapter("api").on_cpu():
        options.pop("init_backend", None)
        group.start_on_cpu(launcher, **options)
    else:
        if launcher == "mpi":
            os.environ.update(torch_environment(launcher, os.environ))
        original(launcher, backend, *args, **options)
    threads.agree_on_shares()


@wraps("ddp-device", "mmcv.parallel.distributed:MMDistributedDataParallel.__init__", LINE_2, _DEVICE)
@wraps("ddp-device", "mmengine.model.wrappers.distributed:MMDistributedDataParallel.__init__", LINE_3, _DEVICE)
def wrap_on_any_device(original: Any, *args: Any, **kwargs: Any) -> None:
    call = arguments(original, *args, **kwargs)
    options = call.arguments.get("kwargs", call.arguments)  # mmengine takes torch's options as **kwargs
    if all(parameter.device.type == "cpu" for parameter in call.arguments["module"].parameters()):
        options.update(device_ids=None, output_device=None)
    if satisfied("torch>=2.14") and options.get("forward_sync_buffers") is None:
        options.update(forward_sync_buffers=options.get("broadcast_buffers"), broadcast_buffers=None)
    original(*call.args, **call.kwargs)


@wraps(
    "gather-results",
    [f"{module}:collect_results_{way}" for module in ("mmdet.apis.test", "mmcv.engine.test") for way in ("cpu", "gpu")],
    LINE_2,
    _GATHER,
)
@wraps("gather-results", "mmengine.dist.dist:collect_results_cpu", LINE_3, _GATHER)
def gather(original: Any, result_part: list[Any], size: int, tmpdir: str | None = None) -> list[Any] | None:
    from mmcompat.distributed.group import gather_results

    return gather_results(result_part, size)


class WorkerStart:
    """A loader's `worker_init_fn`. Unpickling it imports mmcompat, which is what switches a spawned worker on."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.settings = inner, settings.current()

    def __call__(self, worker: int) -> None:
        settings.use(self.settings)
        if self.inner is not None:
            self.inner(worker)


@wraps("loaders", "mmdet.datasets.builder:build_dataloader", LINE_2, _LOADERS)
@wraps("loaders", "mmengine.runner.runner:Runner.build_dataloader", LINE_3, _LOADERS)
def build_loader(original: Any, *args: Any, **kwargs: Any) -> Any:
    loader = original(*args, **kwargs)
    loader.worker_init_fn = WorkerStart(loader.worker_init_fn)
    if adapter("api").on_cpu():
        threads.allot(loader.num_workers)
    return loader

"""The process group, the DDP wrapper's device, gathering, and loader workers."""

from __future__ import annotations

import os
from typing import Any

from mmcompat import settings
from mmcompat.distributed import job, threads
from mmcompat.distributed.launchers import torch_environment
from mmcompat.distributed.peers import peer_failures
from mmcompat.patching import Overlay, arguments, replaces, wraps
from mmcompat.stacks import BOTH_LINES, LINE_2, LINE_3, adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.ops import has_compiled_ops
from mmcompat.versions import satisfied

_MM_SYNC_BN = "MMSyncBN runs on the CPU, without compiled ops, and in one process."
_GLOO = "Uses Gloo where there is no GPU, and gives MPI ranks their local rank."
_DEVICE = "Takes a model on the CPU, with its SyncBN. On torch 2.14, keeps the first synchronisation of buffers."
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
    group.watch_peers()
    threads.agree_on_shares()


@wraps("ddp-device", "mmcv.parallel.distributed:MMDistributedDataParallel.__init__", LINE_2, _DEVICE)
@wraps("ddp-device", "mmengine.model.wrappers.distributed:MMDistributedDataParallel.__init__", LINE_3, _DEVICE)
def wrap_on_any_device(original: Any, *args: Any, **kwargs: Any) -> None:
    from mmcompat.distributed.sync_bn import convert_for_cpu

    call = arguments(original, *args, **kwargs)
    options = call.arguments.get("kwargs", call.arguments)  # mmengine takes torch's options as **kwargs
    if all(parameter.device.type == "cpu" for parameter in call.arguments["module"].parameters()):
        options.update(device_ids=None, output_device=None)
        convert_for_cpu(call.arguments["module"])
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

    with peer_failures():
        return gather_results(result_part, size)


@wraps(
    "patient-evaluation",
    "mmengine.evaluator.metric:broadcast_object_list",
    LINE_3,
    "The other ranks wait for rank 0's metrics beyond the group's timeout.",
    local=True,
)
def wait_for_metrics(original: Any, *args: Any, **kwargs: Any) -> None:
    from mmcompat.distributed.group import barrier

    barrier()
    original(*args, **kwargs)


@replaces("sync-bn", "mmcv.ops.sync_bn:SyncBatchNormFunction", BOTH_LINES, _MM_SYNC_BN, local=True)
def synchronise_anywhere(function: Any) -> Overlay:
    def apply(input: Any, *args: Any) -> Any:
        from mmcompat.distributed.sync_bn import sync_batch_norm

        if input.device.type != "cpu" and has_compiled_ops():
            return function.apply(input, *args)
        return sync_batch_norm(input, *args[:7])

    return Overlay(function, apply=apply)


@replaces("sync-bn", "mmcv.ops.sync_bn:dist", BOTH_LINES, _MM_SYNC_BN, local=True)
def build_without_a_group(dist: Any) -> Overlay:
    return Overlay(dist, get_world_size=lambda group=None: dist.get_world_size(group) if dist.is_initialized() else 1)


class WorkerStart:
    """A loader's `worker_init_fn`. Unpickling it imports mmcompat, which is what switches a spawned worker on."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.settings = inner, settings.current()

    def __call__(self, worker: int) -> None:
        settings.use(self.settings)
        job.heed_sigterm_from_parent_only()
        if self.inner is not None:
            self.inner(worker)


@wraps("loaders", "mmdet.datasets.builder:build_dataloader", LINE_2, _LOADERS)
@wraps("loaders", "mmengine.runner.runner:Runner.build_dataloader", LINE_3, _LOADERS)
def build_loader(original: Any, *args: Any, **kwargs: Any) -> Any:
    loader = original(*args, **kwargs)
    loader.worker_init_fn = WorkerStart(loader.worker_init_fn)
    if adapter("api").on_cpu():
        threads.allot(loader.num_workers)
    if run.current is not None:
        run.current.adopt_loader(loader)
    return loader

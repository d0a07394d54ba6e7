"""Where mmdet 2.x's runners, samplers and hooks assume a GPU."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import Overlay, arguments, replaces, wraps
from mmcompat.stacks import LINE_2
from mmcompat.stacks.mmdet2.api import on_cpu


@wraps(
    "cuda-defaults",
    [
        "mmdet.apis.train:init_random_seed",
        "mmdet.core.utils.dist_utils:sync_random_seed",
        "mmdet.core.utils.dist_utils:obj2tensor",
        "mmdet.core.anchor.point_generator:MlvlPointGenerator.valid_flags",
        "mmdet.core.hook.sync_random_size_hook:SyncRandomSizeHook.__init__",
    ],
    LINE_2,
    "`device='cuda'` means the CPU where there is no GPU.",
)
def default_to_cpu(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if call.arguments["device"] == "cuda" and on_cpu():
        call.arguments["device"] = "cpu"
    return original(*call.args, **call.kwargs)


@wraps(
    "sampler-seed",
    "mmdet.datasets.samplers.group_sampler:DistributedGroupSampler.__init__",
    LINE_2,
    "All ranks shuffle alike under `--diff-seed`, so no sample is repeated or missed.",
)
def share_seed(original: Any, sampler: Any, *args: Any, **kwargs: Any) -> None:
    from mmcompat.distributed import group

    original(sampler, *args, **kwargs)
    if sampler.num_replicas == group.world_size():
        sampler.seed = group.from_rank(0, sampler.seed)


@replaces(
    "no-pauses",
    ["mmcv.runner.epoch_based_runner:time", "mmdet.apis.test:time"],
    LINE_2,
    "On the CPU, drops the two seconds of sleep before every epoch and evaluation. Ranks meet at a barrier.",
    local=True,
)
def without_pauses(time: Any) -> Overlay:
    return Overlay(time, sleep=lambda seconds: None if on_cpu() else time.sleep(seconds))

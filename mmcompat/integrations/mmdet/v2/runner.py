"""Where mmdet 2.x's runners, samplers and hooks assume a GPU."""

from __future__ import annotations

from typing import Any

from mmcompat.distributed import group
from mmcompat.integrations.engine.device import chosen_device
from mmcompat.integrations.engine.distributed import gather
from mmcompat.integrations.engine.engines import MmcvRunner
from mmcompat.integrations.engine.mmengine.runner import build_loader, compose_watched
from mmcompat.integrations.library.cuda import default_to_cpu
from mmcompat.integrations.library.line2 import build_model, build_on_cpu, parse_guarded
from mmcompat.integrations.mmcv.transforms import load_as_labelled, pad_with_ignore_index
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.structure import unwrapped
from mmcompat.versions import MMCV_1

_PIPELINES = "mmdet.datasets.pipelines"
on_cpu = MmcvRunner().on_cpu

# What later moved into mmengine and mmcv takes the same patches.
wraps("device", "mmdet.utils.util_distribution:get_device", MMCV_1)(chosen_device)
wraps("gather-results", [f"mmdet.apis.test:collect_results_{way}" for way in ("cpu", "gpu")], MMCV_1)(gather)
wraps("loaders", "mmdet.datasets.builder:build_dataloader", MMCV_1)(build_loader)
wraps("rejections", f"{_PIPELINES}.compose:Compose.__call__", MMCV_1)(compose_watched)
wraps("exif", f"{_PIPELINES}.loading:LoadImageFromFile.__call__", MMCV_1)(load_as_labelled)
wraps("map-padding", f"{_PIPELINES}.transforms:Pad._pad_seg", MMCV_1)(pad_with_ignore_index)


wraps("model-build", "mmdet.models.builder:build_detector", MMCV_1)(build_model)
wraps("losses", "mmdet.models.detectors.base:BaseDetector._parse_losses", MMCV_1)(parse_guarded)
wraps("ddp-build", "mmdet.utils.util_distribution:build_ddp", MMCV_1, "Accepts the device 'cpu'.")(build_on_cpu)
wraps(
    "cuda-defaults",
    [
        "mmdet.apis.train:init_random_seed",
        "mmdet.core.utils.dist_utils:sync_random_seed",
        "mmdet.core.utils.dist_utils:obj2tensor",
        "mmdet.core.anchor.point_generator:MlvlPointGenerator.valid_flags",
        "mmdet.core.hook.sync_random_size_hook:SyncRandomSizeHook.__init__",
    ],
    MMCV_1,
    "`device='cuda'` means the CPU where there is no GPU.",
)(default_to_cpu)


@wraps(
    "sampler-seed",
    "mmdet.datasets.samplers.group_sampler:DistributedGroupSampler.__init__",
    MMCV_1,
    "All ranks shuffle alike under `--diff-seed`, so no sample is repeated or missed.",
)
def share_seed(original: Original, sampler: Any, *args: Any, **kwargs: Any) -> None:
    original(sampler, *args, **kwargs)
    if sampler.num_replicas == group.world_size():
        sampler.seed = group.from_rank(0, sampler.seed)


@replaces(
    "no-pauses",
    ["mmcv.runner.epoch_based_runner:time", "mmcv.runner.iter_based_runner:time", "mmdet.apis.test:time"],
    MMCV_1,
    "On the CPU, drops the two seconds of sleep before every epoch and evaluation. Ranks meet at a barrier.",
    local=True,
)
def without_pauses(time: Any) -> Overlay:
    return Overlay(time, sleep=lambda seconds: None if on_cpu() else time.sleep(seconds))


@wraps(
    "yolox-late-resume",
    "mmdet.core.hook.yolox_mode_switch_hook:YOLOXModeSwitchHook.before_train_epoch",
    MMCV_1,
    "A run resumed after YOLOX's switch has mosaic off and the L1 loss on.",
)
def switch_after_resume(original: Original, hook: Any, runner: Any) -> None:
    switch_epoch = runner.max_epochs - hook.num_last_epochs - 1
    is_overdue = runner.epoch > switch_epoch >= 0 and not unwrapped(runner.model).bbox_head.use_l1
    original(hook, Overlay(runner, epoch=switch_epoch) if is_overdue else runner)

"""`DetDataPreprocessor`, which is where this line stacks a batch."""

from __future__ import annotations

from typing import Any

from mmcompat import settings
from mmcompat.data.loading.padding import holds, require_stackable
from mmcompat.patching import Original, wraps
from mmcompat.versions import MMCV_2

_REASON = "Masks and maps of unequal sizes are padded, maps with the loss's ignore index."


@wraps(
    "batch-padding", "mmdet.models.data_preprocessors.data_preprocessor:DetDataPreprocessor.forward", MMCV_2, _REASON
)
def pad_targets(original: Original, preprocessor: Any, data: Any, training: bool = False) -> Any:
    require_stackable(data, 3 if len(getattr(preprocessor, "mean", ())) == 3 else None)
    samples = data.get("data_samples")
    if not training or not samples:
        return original(preprocessor, data, training)
    ignored = settings.current().ignore_index
    fill = ignored if ignored is not None and preprocessor.seg_pad_value == 255 else preprocessor.seg_pad_value
    for sample in samples:
        if "gt_sem_seg" in sample and not holds(sample.gt_sem_seg.sem_seg.dtype, fill):
            sample.gt_sem_seg.sem_seg = sample.gt_sem_seg.sem_seg.long()
    stock = {name: getattr(preprocessor, name) for name in ("pad_mask", "pad_seg", "seg_pad_value")}
    # An augment that pads does so in its own way, and first. Any other, such as a resize, needs equal sizes.
    pads_later = any(hasattr(augment, "pad_mask") for augment in preprocessor.batch_augments or ())
    preprocessor.seg_pad_value = fill
    if not pads_later:
        preprocessor.pad_mask |= _masks_differ(preprocessor, samples)
        preprocessor.pad_seg |= _maps_differ(samples)
    try:
        batch = original(preprocessor, data, training)
        if pads_later and _masks_differ(preprocessor, batch["data_samples"]):
            preprocessor.pad_gt_masks(batch["data_samples"])
        if pads_later and _maps_differ(batch["data_samples"]):
            preprocessor.pad_gt_sem_seg(batch["data_samples"])
        return batch
    finally:
        vars(preprocessor).update(stock)


def _maps_differ(samples: Any) -> bool:
    return all("gt_sem_seg" in sample for sample in samples) and len({s.gt_sem_seg.shape for s in samples}) > 1


def _masks_differ(preprocessor: Any, samples: Any) -> bool:
    masks = [sample.gt_instances.get("masks") for sample in samples if "gt_instances" in sample]
    # An RoI head crops each mask by its box, which padding would only make slower.
    if getattr(preprocessor, "mmcompat_crops_masks", False) or not all(hasattr(mask, "pad") for mask in masks):
        return False
    return len({(mask.height, mask.width) for mask in masks}) > 1


@wraps("batch-padding", "mmdet.models.detectors.two_stage:TwoStageDetector.__init__", MMCV_2, _REASON)
def note_roi_head(original: Original, detector: Any, *args: Any, **kwargs: Any) -> None:
    original(detector, *args, **kwargs)
    detector.data_preprocessor.mmcompat_crops_masks = True

"""Reading and writing the samples of detectors and segmentors, on either line."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from mmcompat.interfaces import ConfigDict, Instance, Picture


def picture_in(sample: Any, upright: Callable[[np.ndarray], np.ndarray] | None = None) -> Picture | None:
    """`upright` gives two corners for boxes of five numbers."""
    if not isinstance(sample, dict):
        return None
    image, views = _first(sample.get("img", sample.get("inputs")))
    if not hasattr(image, "shape") or image.ndim not in (2, 3, 4):
        return None
    if not isinstance(image, np.ndarray):  # a tensor, perhaps of a batch
        image = image.reshape(-1, *image.shape[-3:])[0].permute(1, 2, 0).numpy() if image.ndim > 2 else image.numpy()
    packed, meta = _first(sample.get("data_samples"))[0], _first(sample.get("img_metas"))[0] or sample
    masks: Any
    if isinstance(packed, dict):  # mmyolo's batch, with a row for each box: its image, its label and its corners
        rows = packed["bboxes_labels"][packed["bboxes_labels"][:, 0] == 0]
        boxes, labels, masks, labels_map = rows[:, 2:], rows[:, 1].long(), None, None
    elif packed is None:
        found = [_first(sample.get(key))[0] for key in ("gt_bboxes", "gt_labels", "gt_masks", "gt_semantic_seg")]
        boxes, labels, masks, labels_map = found
        labels_map = sample.get("gt_seg_map", labels_map)
    else:
        instances, meta = packed.gt_instances if "gt_instances" in packed else {}, packed.metainfo
        boxes, labels, masks = map(instances.get, ("bboxes", "labels", "masks"))
        labels_map = next(iter(packed.gt_sem_seg.values()), None) if "gt_sem_seg" in packed else None
    picture = Picture(image.reshape(*image.shape[:2], -1), labels=None if labels is None else np.asarray(labels))
    boxes = getattr(boxes, "tensor", boxes)
    if getattr(boxes, "shape", ())[1:] == (4,):
        picture.boxes = np.asarray(boxes)
    elif upright and getattr(boxes, "shape", ())[1:] == (5,):
        picture.boxes = upright(np.asarray(boxes))
    if hasattr(masks, "to_ndarray"):
        picture.masks, picture.mask_size = masks.to_ndarray, (masks.height, masks.width)
    if hasattr(labels_map, "shape") and np.asarray(labels_map).squeeze().ndim == 2:
        picture.map = np.asarray(labels_map).squeeze()
    if not (views > 1 and meta.get("flip")):  # a model undoes the flips of test-time augmentation
        margins = meta.get("border", meta.get("pad_param", (0, 0, 0, 0)))  # top, bottom, left, right
        scale = 1 if meta.get("scale_factor") is None else meta["scale_factor"]
        picture.scale_and_shift = np.array([np.resize(scale, 4), [margins[2], margins[0]] * 2], float)
    return picture


def _first(value: Any) -> tuple[Any, int]:
    """Out of DataContainers and lists, with the longest list's length."""
    most = 1
    while hasattr(value, "cpu_only") or (isinstance(value, (list, tuple)) and value):
        value, most = (value.data, most) if hasattr(value, "cpu_only") else (value[0], max(most, len(value)))
    return value, most


def with_objects(raw: ConfigDict, instances: Sequence[Instance]) -> ConfigDict:
    """What else an annotation holds is the sample's own first one's."""
    if "instances" in raw:
        like = raw["instances"][0] if raw["instances"] else {}
        rows = [
            dict(like, bbox=[*box], bbox_label=label, ignore_flag=0, mask=mask) for box, label, _, mask in instances
        ]
        segments = {"segments_info": _with_things(raw["segments_info"], len(rows))} if "segments_info" in raw else {}
        return dict(raw, instances=rows, **segments)
    if "ann_info" in raw:
        boxes, labels, _, masks = zip(*instances)
        own: ConfigDict = dict(
            bboxes=np.array(boxes, np.float32),
            labels=np.array(labels),
            bboxes_ignore=np.zeros((0, len(boxes[0])), np.float32),
        )
        listed = raw["ann_info"].get("masks") or ()
        is_panoptic = any("is_thing" in row for row in listed if isinstance(row, dict))
        own["masks"] = _with_things(listed, len(boxes)) if is_panoptic else list(masks)
        return dict(raw, ann_info=dict(raw["ann_info"], **own))
    return raw


def _with_things(segments: Sequence[ConfigDict], count: int) -> list[ConfigDict]:
    """A panoptic sample's masks come from its PNG, and there has to be one for each box."""
    return (
        [dict(segments[0], is_thing=True)] * count + [each for each in segments if not each["is_thing"]]
        if segments
        else []
    )

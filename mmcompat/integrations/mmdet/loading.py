"""Quicker loading, with stock's tensors."""

from __future__ import annotations

import functools
from typing import Any

from mmcompat.data.loading import shortcuts
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_COPIES = "Mosaic and MixUp copy their samples without a call for each number."
_MASKS = "OpenCV flips and turns instance masks."
_DATASETS = "mmdet.datasets"


@replaces(
    "quick-copies",
    [f"{_DATASETS}.dataset_wrappers:copy", f"{_DATASETS}.pipelines.transforms:copy"],
    MMCV_1,
    _COPIES,
    local=True,
)
@replaces(
    "quick-copies",
    [f"{_DATASETS}.dataset_wrappers:copy", f"{_DATASETS}.transforms.transforms:copy"],
    MMCV_2,
    _COPIES,
    local=True,
)
def copy_quickly(copy: Any) -> Overlay:
    return Overlay(copy, deepcopy=shortcuts.deep_copy)


@replaces("quick-masks", "mmdet.core.mask.structures:mmcv", MMCV_1, _MASKS, local=True)
@replaces("quick-masks", "mmdet.structures.mask.structures:mmcv", MMCV_2, _MASKS, local=True)
def flip_quickly(mmcv: Any) -> Overlay:
    return Overlay(mmcv, imflip=functools.partial(shortcuts.flipped, mmcv.imflip))


@wraps("quick-masks", f"{_DATASETS}.pipelines.loading:LoadAnnotations._poly2mask", MMCV_1, _MASKS)
@wraps("quick-masks", f"{_DATASETS}.transforms.loading:LoadAnnotations._poly2mask", MMCV_2, _MASKS)
def draw_in_rows(original: Original, *args: Any, **kwargs: Any) -> Any:
    return shortcuts.in_rows(original(*args, **kwargs))

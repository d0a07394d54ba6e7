"""Upstream's uses of what newer numpy has removed or changed."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import LINE_2, LINE_3

_ALIAS_USERS = (
    "mmdet.core.bbox.samplers.iou_balanced_neg_sampler",
    "mmdet.datasets.custom",
    "mmdet.datasets.openimages",
    "mmdet.datasets.transforms.text_transformers",
    "mmdet.evaluation.functional.ytviseval",
    "mmcv.ops.pixel_group",
)
_PLAIN_NUMBERS = "numpy 2 prints `np.float32(0.5)`, which makes the dumped config unreadable."


@replaces(
    "numpy-aliases",
    [f"{module}:np" for module in _ALIAS_USERS],
    ["numpy>=1.24"],
    "These modules use `np.int`, `np.float` or `np.long`, which numpy removed.",
    local=True,
)
def restore_aliases(numpy: Any) -> Overlay:
    return Overlay(numpy, int=int, float=float, long=int)


@wraps("numpy-in-configs", "mmcv.utils.config:Config.pretty_text", [*LINE_2, "numpy>=2"], _PLAIN_NUMBERS)
@wraps("numpy-in-configs", "mmengine.config.config:Config.pretty_text", [*LINE_3, "numpy>=2"], _PLAIN_NUMBERS)
def print_plain_numbers(original: Any, config: Any) -> str:
    import numpy as np

    with np.printoptions(legacy="1.25"):
        return original(config)

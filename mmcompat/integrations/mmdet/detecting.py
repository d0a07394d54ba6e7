"""mmdet's own inference, with both lines' results in one shape."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from torch import nn

from mmcompat.interfaces import Config, Detection
from mmcompat.recipes import editing
from mmcompat.recipes.mistakes import config_mistakes
from mmcompat.versions import satisfied


def detector(config: Config, checkpoint: str | None) -> nn.Module:
    from mmdet.apis import init_detector

    config = copy.deepcopy(config)
    editing.set_backbone_weights(config.model, None)
    with config_mistakes():  # a palette spares it the test dataset
        return init_detector(config, checkpoint, **dict(palette="random") if satisfied("mmdet>=3") else {})


def detect(model: nn.Module, image: str) -> list[Detection]:
    from mmdet.apis import inference_detector

    result = inference_detector(model, image)
    return _of_sample(result.pred_instances.cpu()) if satisfied("mmdet>=3") else _of_lists(result)


def _of_sample(found: Any) -> list[Detection]:
    masks = np.asarray(found.masks) if "masks" in found else [None] * len(found)
    return list(map(Detection, found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist(), masks))


def _of_lists(result: Any) -> list[Detection]:
    """By class: boxes with their scores, and perhaps masks."""
    result = result["ins_results"] if isinstance(result, dict) else result
    boxes, masks = result if isinstance(result, tuple) else (result, None)
    masks = masks[0] if isinstance(masks, tuple) else masks  # Mask Scoring R-CNN adds their scores
    return [
        Detection(row[:4], label, row[4], None if masks is None else np.asarray(masks[label][place]))
        for label, rows in enumerate(boxes)
        for place, row in enumerate(rows.tolist())
    ]

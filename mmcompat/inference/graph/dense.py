"""Heads that predict a box at each place of each level."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from mmcompat.inference.graph.picking import Found, best_of, require, rows_and_columns, suppressed
from mmcompat.inference.graph.pixels import Frame


def detect(model: Any, maps: Sequence[Tensor], frame: Frame) -> Found:
    require(model.bbox_head, "GFLHead", "ATSSHead", "FCOSHead", "RetinaHead")
    found = candidates(model.bbox_head, maps, frame, model.test_cfg, by_level=False)
    return suppressed(found._replace(boxes=found.boxes / frame.scale()), model.test_cfg)


def candidates(head: Any, maps: Sequence[Tensor], frame: Frame, options: Any, by_level: bool) -> Found:
    """`by_level` makes each level a label, as proposals have it."""
    of_classes, of_boxes, *of_centres = head(maps)
    generator, classes, parts = head.prior_generator, head.cls_out_channels, []
    for level, priors in enumerate(generator.grid_priors([each.shape[-2:] for each in of_classes], device="cpu")):
        scores = _rows(of_classes[level], 1)[:, 0].sigmoid()
        passes = scores > options.get("score_thr", -1)
        places = best_of(scores, passes, options.get("nms_pre", -1))
        rows, labels = rows_and_columns(places, classes)
        if hasattr(head, "integral"):  # GFL predicts a distribution of each distance
            deltas = head.integral(_rows(of_boxes[level], 4 * (head.reg_max + 1))[rows]) * generator.strides[level][0]
            boxes = head.bbox_coder.decode(head.anchor_center(priors[rows]), deltas)
        else:
            boxes = head.bbox_coder.decode(priors[rows], _rows(of_boxes[level], 4)[rows])
        boxes = frame.clipped(boxes)
        scores = scores[places] * (_rows(of_centres[0][level], 1)[rows, 0].sigmoid() if of_centres else 1)
        is_real = passes[places] & ((boxes[:, 2:] - boxes[:, :2]).min(1)[0] > options.get("min_bbox_size", -1))
        parts.append(Found(boxes, scores, labels + level * by_level, is_real))
    return Found(*map(torch.cat, list(zip(*parts))[:4]))


def _rows(maps: Tensor, width: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, width)

"""Thresholds, ranks and suppression that never leave nothing."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor

from mmcompat.errors import UserError


class Found(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    is_real: Tensor  # or only went along
    masks: Tensor | None = None


def best_of(scores: Tensor, passes: Tensor, most: int = -1) -> Tensor:
    """The places of those that pass, best first. If none does, the best one's."""
    is_best = torch.arange(scores.shape[0]) == scores.argmax()
    places = torch.nonzero(passes | is_best)[:, 0]
    return places[scores[places].sort(descending=True)[1][: most if most > 0 else None]]


def rows_and_columns(places: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    return torch.div(places, columns, rounding_mode="trunc"), places % columns


def suppressed(found: Found, options: Any) -> Found:
    """Within each label, under a head's `test_cfg`."""
    if options["nms"].get("type", "nms") != "nms" or options["nms"].get("class_agnostic"):
        raise UserError(f"{options['nms']} cannot be exported. Only plain NMS within each class can.")
    apart = found.boxes + (found.labels.float() * (found.boxes.max() + 1))[:, None]
    kept = torchvision.ops.nms(apart, found.scores * found.is_real, options["nms"]["iou_threshold"])
    kept = kept[: options["max_per_img"]]
    return Found(*(each[kept] for each in found[:4]))


def require(part: object, *kinds: str) -> None:
    if type(part).__name__ not in kinds:
        raise UserError(f"A {type(part).__name__} cannot be exported. In its place these can: {', '.join(kinds)}.")

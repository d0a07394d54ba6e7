"""Non-maximum suppression."""

from __future__ import annotations

import torchvision
from torch import Tensor

from mmcompat.ops.sampling import working_type


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int = 0) -> Tensor:
    """Indices of the kept boxes, best first. With `offset=1`, a box includes its last row and column."""
    boxes = boxes.detach().to(working_type(boxes))
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.detach().to(boxes.dtype), iou_threshold)

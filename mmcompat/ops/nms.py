"""Non-maximum suppression. Its soft and matching forms take CPU tensors, as mmcv's do."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from mmcompat.ops.sampling import working_type

_FEWEST_IN_A_STRIP = 128


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int = 0) -> Tensor:
    """Indices of the kept boxes, best first. With `offset=1`, a box includes its last row and column."""
    import torchvision  # which takes a second

    boxes = boxes.detach().to(working_type(boxes))
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    scores = scores.detach().to(boxes.dtype)
    may_split = boxes.device.type == "cpu" and len(boxes) > 4 * _FEWEST_IN_A_STRIP and iou_threshold >= 0
    if not may_split or torch.jit.is_tracing() or not (boxes.sum() + scores.sum()).isfinite():
        return torchvision.ops.nms(boxes, scores, iou_threshold)
    strips = map(torch.from_numpy, _strips(boxes.numpy()))
    kept = torch.cat([each[torch.ops.torchvision.nms(boxes[each], scores[each], iou_threshold)] for each in strips])
    kept = kept.sort().values
    return kept[scores[kept].sort(descending=True, stable=True).indices]


def _strips(boxes: np.ndarray) -> list[np.ndarray]:
    """Indices of groups that lie side by side, as the classes do in `batched_nms`. The work goes by the square."""
    order = boxes[:, 0].argsort()
    gaps = 1 + np.flatnonzero(boxes[order[1:], 0] > np.maximum.accumulate(boxes[order[:-1], 2]))
    _, spaced = np.unique(gaps // _FEWEST_IN_A_STRIP, return_index=True)
    return [np.sort(strip) for strip in np.split(order, gaps[spaced])]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Indices of the kept boxes. `dets` receives them with their decayed scores. Methods: hard, linear, gaussian."""
    corners, current = boxes.detach().float().numpy(), scores.detach().float().numpy().copy()
    left, kept = np.arange(len(corners)), []
    while len(left):
        place = current[left].argmax()
        kept.append(left[place])
        left = np.delete(left, place)
        overlap = _overlaps(corners[kept[-1]], corners[left], offset)
        if method == 2:
            current[left] *= np.exp(-overlap * overlap / sigma)
        else:
            current[left] *= np.where(overlap >= np.float32(iou_threshold), method * (1 - overlap), 1)
        left = left[~(current[left] < np.float32(min_score))]
    order = np.array(kept, np.int64)
    dets[: len(order)] = torch.from_numpy(np.c_[corners[order], current[order]])
    return torch.from_numpy(order)


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box's index, followed by those that it suppresses. `dets` is boxes with their scores."""
    corners = dets[:, :4].float().numpy()
    left, groups = dets[:, 4].sort(descending=True).indices.numpy(), []
    while len(left):
        suppressed = _overlaps(corners[left[0]], corners[left], 0) >= np.float32(iou_threshold)
        suppressed[0] = True
        groups.append(left[suppressed].tolist())
        left = left[~suppressed]
    return groups


def _overlaps(box: np.ndarray, others: np.ndarray, offset: int) -> np.ndarray:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + offset).clip(0).prod(1)
    areas = (box[2:] - box[:2] + offset).prod() + (others[:, 2:] - others[:, :2] + offset).prod(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return shared / (areas - shared)

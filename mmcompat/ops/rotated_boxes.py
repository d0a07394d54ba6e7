"""Overlaps of rotated boxes, and their NMS. A box is its centre, its sides and a clockwise angle in radians."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

_PAIRS_AT_ONCE = 2**14  # whose temporaries stay in cache
_COMPARISONS_AT_ONCE = 2**22
_FEW_PAIRS = 400  # which are not worth sifting
_BOXES_A_ROUND = 96


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """Columns past the fifth are passed over, as in mmcv: mmrotate's metric leaves its scores there."""
    if mode not in ("iou", "iof"):
        raise ValueError(f"expected 'iou' or 'iof', got {mode!r}")
    first, second = (_as_clockwise(each.detach(), clockwise) for each in (bboxes1, bboxes2))
    if aligned:
        every = torch.arange(len(first), device=first.device)
        return _listed_overlaps(first, second, every, every, mode).to(bboxes1.dtype)
    if len(first) * len(second) < _FEW_PAIRS:
        first, second = torch.broadcast_tensors(first[:, None], second)
        return _overlaps(first, second, mode).to(bboxes1.dtype)
    rows, columns = near_pairs(upright_hulls(first), upright_hulls(second))
    overlaps = bboxes1.new_zeros(len(first), len(second))
    overlaps[rows, columns] = _listed_overlaps(first, second, rows, columns, mode).to(overlaps.dtype)
    return overlaps


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Of each pair, with its gradient."""
    return _overlaps(box1.double(), box2.double(), "iou").to(box1.dtype)


def nms_rotated(boxes: Tensor, order: Tensor, iou_threshold: float) -> Tensor:
    """Indices of the kept boxes, of those in `order`. mmcv suppresses at the threshold on the CPU, and past it else."""
    boxes, left, kept = _as_clockwise(boxes.detach(), True), order, []
    hulls, on_cpu = upright_hulls(boxes), boxes.device.type == "cpu"
    if on_cpu and iou_threshold <= 0:
        return order[:1]

    def clashes(first: Tensor, second: Tensor, is_one_list: bool = False) -> tuple[Tensor, Tensor]:
        rows, columns = near_pairs(hulls[first], hulls[second])
        rows, columns = (rows[rows < columns], columns[rows < columns]) if is_one_list else (rows, columns)
        overlaps = _listed_overlaps(boxes, boxes, first[rows], second[columns], "iou").float()
        found = overlaps >= iou_threshold if on_cpu else overlaps > iou_threshold
        return rows[found], columns[found]

    while len(left):
        best, left = left[:_BOXES_A_ROUND], left[_BOXES_A_ROUND:]
        stays = np.ones(len(best), bool)
        for better, worse in zip(*(each.tolist() for each in clashes(best, best, is_one_list=True))):
            stays[worse] &= not stays[better]
        kept.append(best[torch.from_numpy(stays).to(best.device)])
        if len(left):
            left = left[torch.ones_like(left, dtype=torch.bool).index_fill_(0, clashes(kept[-1], left)[1], False)]
    return torch.cat([order[:0], *kept])


def near_pairs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Of upright boxes that meet, ordered by the first's index."""
    left, top, right, bottom = second.T.contiguous()
    step, found = max(1, _COMPARISONS_AT_ONCE // max(1, len(second))), []
    for start in range(0, max(1, len(first)), step):
        part = first[start : start + step, :, None]
        meet = (part[:, 0] <= right) & (part[:, 2] >= left) & (part[:, 1] <= bottom) & (part[:, 3] >= top)
        found.append(meet.nonzero() + meet.new_tensor([start, 0], dtype=torch.long))
    rows, columns = torch.cat(found).unbind(1)
    return rows, columns


def _as_clockwise(boxes: Tensor, clockwise: bool) -> Tensor:
    """In float64, which leaves boxes that only touch an overlap of nothing."""
    boxes = boxes[:, :5].double()
    return boxes if clockwise else boxes * boxes.new_tensor([1, 1, 1, 1, -1])


def upright_hulls(boxes: Tensor) -> Tensor:
    sides, turn = boxes[:, 2:4].abs(), boxes[:, 4:]
    reach = (sides * turn.cos().abs() + sides.flip(1) * turn.sin().abs()) / 2
    return torch.cat([boxes[:, :2] - reach, boxes[:, :2] + reach], 1).float()


def _listed_overlaps(first: Tensor, second: Tensor, rows: Tensor, columns: Tensor, mode: str) -> Tensor:
    parts = zip(rows.split(_PAIRS_AT_ONCE), columns.split(_PAIRS_AT_ONCE))
    return torch.cat([_overlaps(first.index_select(0, i), second.index_select(0, j), mode) for i, j in parts])


def _overlaps(first: Tensor, second: Tensor, mode: str) -> Tensor:
    areas, other_areas = first[..., 2] * first[..., 3], second[..., 2] * second[..., 3]
    shared = _shared_areas(first, second)
    meet = (torch.minimum(areas, other_areas) >= 1e-14) & (shared > 1e-11 * (areas + other_areas))
    whole = areas + other_areas - shared if mode == "iou" else areas
    return shared.where(meet, shared.new_zeros(())) / whole.where(meet, shared.new_ones(()))


def _shared_areas(first: Tensor, second: Tensor) -> Tensor:
    """Seen from the second box, which is then upright, the area is the integral of y dx around the first one's
    outline, with both clamped to the second. That has no special case for edges that lie on each other.
    """
    x, y, width, height, turn = first.movedim(-1, 0).contiguous()
    other_x, other_y, other_width, other_height, other_turn = second.movedim(-1, 0).contiguous()
    x, y, cos, sin = x - other_x, y - other_y, other_turn.cos(), other_turn.sin()
    x, y, cos, sin = x * cos + y * sin, y * cos - x * sin, (turn - other_turn).cos(), (turn - other_turn).sin()
    signs = first.new_tensor([[1, -1, -1, 1, 1], [1, 1, -1, -1, 1]]).view(2, 5, *[1] * x.dim()) / 2
    along, across = signs[0] * width, signs[1] * height
    xs, ys = x + along * cos - across * sin, y + along * sin + across * cos  # the corners, and the first again
    reach_x, reach_y = other_width.abs() / 2, other_height.abs() / 2

    inner_xs, runs = xs.clamp(-reach_x, reach_x), xs[1:] - xs[:-1]
    slopes = (ys[1:] - ys[:-1]) / runs.where(runs.abs() > 1e-12, runs.new_ones(()))
    starts, ends = ys[:-1] + slopes * (inner_xs[:-1] - xs[:-1]), ys[1:] + slopes * (inner_xs[1:] - xs[1:])
    inner_starts, inner_ends = starts.clamp(-reach_y, reach_y), ends.clamp(-reach_y, reach_y)
    # Each edge's mean height: it runs along one side of the second box, through it, and along the other side.
    before, after, rises = inner_starts - starts, ends - inner_ends, ends - starts
    off_middle = (after - before) / rises.where(rises.abs() > 1e-9, rises.new_full((), float("inf")))
    heights = (inner_starts + inner_ends + (inner_ends - inner_starts) * off_middle) / 2
    return (heights * (inner_xs[1:] - inner_xs[:-1])).sum(0).abs()

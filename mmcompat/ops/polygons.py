"""Point sets and quadrilaterals, for rotated RepPoints. Both are rows of x and y in turn."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from mmcompat.ops.rotated_boxes import near_pairs

_PAIRS_AT_ONCE = 2**11


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Of each point set's hull with each polygon."""
    hulls, others = _hulls(_points(pointsets)), _hulls(_points(polygons))
    rows, columns = near_pairs(*(torch.cat([each.amin(1), each.amax(1)], 1) for each in (hulls, others)))
    overlaps = pointsets.new_zeros(len(hulls), len(others))
    for i, j in zip(rows.split(_PAIRS_AT_ONCE), columns.split(_PAIRS_AT_ONCE)):
        shared, union = _shared_and_union(hulls[i], others[j])
        overlaps[i, j] = (shared / union).to(overlaps.dtype)
    return overlaps


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Of each pair, and its gradient for the points."""
    with torch.enable_grad():
        points, others = _points(pointsets).requires_grad_(), _hulls(_points(polygons))
        shared, union = _shared_and_union(_hulls(points), others)
        around = _areas(_hulls(torch.cat([points, others], 1))).clamp(min=1e-12)
        overlaps = shared / union - (around - union) / around
        (gradient,) = torch.autograd.grad(overlaps.sum(), points)
    return overlaps.detach().to(pointsets.dtype), gradient.flatten(1).to(pointsets.dtype)


def min_area_polygons(pointsets: Tensor) -> Tensor:
    """The smallest rectangle around each, with its corners in mmcv's order. One of its sides is the hull's."""
    hulls = _hulls(_points(pointsets))
    edges = hulls.roll(-1, 1) - hulls
    turns = torch.atan2(edges[..., 1], edges[..., 0]) % (math.pi / 2)
    axes = torch.stack([turns.cos(), turns.sin(), -turns.sin(), turns.cos()], 2).view(*turns.shape, 2, 2)
    seen = axes @ hulls.transpose(1, 2)[:, None]
    low, high = seen.amin(3), seen.amax(3)
    best = torch.arange(len(hulls), device=hulls.device), (high - low).prod(2).argmin(1)
    corners = torch.cat([low[best], high[best]], 1)[:, [2, 1, 0, 1, 0, 3, 2, 3]].view(-1, 4, 2)
    return (corners @ axes[best]).flatten(1).to(pointsets.dtype)


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """1 or 0, for each point and polygon. Like mmcv, it stops counting crossings at an edge that a point lies on."""
    x, y = points[:, :1].float(), points[:, 1:].float()
    corners = polygons.float().view(-1, 4, 2).permute(1, 2, 0)
    inside = torch.zeros(len(points), len(polygons), dtype=torch.bool, device=points.device)
    has_stopped = torch.zeros_like(inside)
    for (start_x, start_y), (end_x, end_y) in zip(corners, corners.roll(1, 0)):
        crosses = (start_y < y) != (end_y < y)
        crossing = start_x + (y - start_y) * (end_x - start_x) / (end_y - start_y)
        has_stopped |= ((x == start_x) & (y == start_y)) | ((x == end_x) & (y == end_y)) | (crosses & (crossing == x))
        inside ^= crosses & (crossing > x) & ~has_stopped
    return inside.float()


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, ...]:
    """Each point's squared distance to the nearest of the other set, both ways, and then those points' indices."""
    distances = (xyz1[:, :, None] - xyz2[:, None]).square().sum(3)
    first, second = distances.min(2), distances.min(1)
    return first.values, second.values, first.indices.int(), second.indices.int()


def _points(rows: Tensor) -> Tensor:
    return rows.detach().double().reshape(len(rows), rows.shape[1] // 2, 2)


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _areas(outlines: Tensor) -> Tensor:
    outlines = outlines - outlines[:, :1]
    return _cross(outlines, outlines.roll(-1, 1)).sum(1) / 2


def _hulls(points: Tensor) -> Tensor:
    """Wrapped from the lowest point, so that areas are positive. That point fills a hull up to its set's size."""
    fixed, every = points.detach(), torch.arange(len(points), device=points.device)
    is_lowest = fixed[..., 1] == fixed[..., 1].amin(1, keepdim=True)
    chosen = [fixed[..., 0].masked_fill(~is_lowest, math.inf).argmin(1)]
    heading, is_closed = fixed.new_tensor([1, 0]).expand(len(points), 2), torch.zeros_like(every, dtype=torch.bool)
    for _ in range(points.shape[1] - 1):
        steps = fixed - fixed[every, chosen[-1], None]
        lengths = steps.square().sum(2)
        turns = torch.atan2(_cross(heading[:, None], steps).abs(), (heading[:, None] * steps).sum(2))
        turns = turns.masked_fill(lengths == 0, 2 * math.pi)
        following = lengths.masked_fill(turns > turns.amin(1, keepdim=True) + 1e-12, -1).argmax(1)
        is_closed = is_closed | (fixed[every, following] == fixed[every, chosen[0]]).all(1)
        heading = steps[every, following]
        chosen.append(chosen[0].where(is_closed, following))
    return points[every[:, None], torch.stack(chosen, 1)]


def _shared_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The first outline is pressed onto the inner side of each edge of the second. What lay outside has no area."""
    cut = first
    for start, edge in zip(second.split(1, 1), (second.roll(-1, 1) - second).split(1, 1)):
        inward = edge.flip(2) * edge.new_tensor([-1, 1]) / edge.norm(dim=2, keepdim=True).clamp(min=1e-12)
        depths = ((cut - start) * inward).sum(2, keepdim=True)
        following, pressed = depths.roll(-1, 1), cut - depths.clamp(max=0) * inward
        crosses = (depths < 0) != (following < 0)
        crossings = cut + (cut.roll(-1, 1) - cut) * depths / (depths - following).where(crosses, depths.new_ones(()))
        cut = torch.stack([pressed, crossings.where(crosses, pressed)], 2).flatten(1, 2)
    areas, other_areas = _areas(first), _areas(second)
    shared = _areas(cut)
    shared = shared * ((shared > 1e-11 * (areas + other_areas)) & (other_areas > 0))
    return shared, (areas + other_areas - shared).clamp(min=1e-12)

"""Multi-scale deformable attention as one weighted sum of rows, for inference."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.ops.sampling import index_type

_QUERIES_AT_ONCE = 512  # whose taps stay in cache


def deformable_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """With the arguments of mmcv's `multi_scale_deformable_attn_pytorch`."""
    images, _, heads, channels = value.shape
    # A margin of zeros takes the taps that fall outside.
    levels = zip(value.split(shapes.prod(1).tolist(), 1), shapes.tolist())
    padded = [F.pad(level.reshape(images, *shape, -1), (0, 0, 1, 2, 1, 2)).flatten(1, 2) for level, shape in levels]
    table, points = torch.cat(padded, 1), locations.shape[4]
    integer, areas = index_type(table.numel()), (shapes + 3).prod(1)

    def by_tap(by_level: Tensor) -> Tensor:
        return by_level.repeat_interleave(points).repeat(heads)

    heights, widths = (by_tap(side).to(value) for side in shapes.T)
    down = (by_tap(shapes[:, 1] + 3) * heads).to(integer)
    origins = by_tap(areas.cumsum(0) - areas) * heads + torch.arange(heads).repeat_interleave(len(shapes) * points)
    origins = (origins + torch.arange(images)[:, None, None] * table.shape[1] * heads).to(integer)
    parts = []
    for places, weight in zip(locations.split(_QUERIES_AT_ONCE, 1), weights.flatten(2).split(_QUERIES_AT_ONCE, 1)):
        (left, to_right), (top, to_bottom) = map(_cells, places.flatten(2, 4).unbind(3), (widths, heights))
        first = origins + top.to(integer) * down + left.to(integer) * heads
        lower = weight * to_bottom
        upper = weight - lower
        shares = [part for row in (upper, lower) for right in [row * to_right] for part in (row - right, right)]
        rows, shares_of_rows = (
            torch.cat([corner.view(-1, len(shapes) * points) for corner in corners], 1)
            for corners in ([first, first + heads, first + down, first + (down + heads)], shares)
        )
        sums = F.embedding_bag(rows, table.view(-1, channels), mode="sum", per_sample_weights=shares_of_rows)
        parts.append(sums.view(images, -1, heads * channels))
    return torch.cat(parts, 1)


def _cells(places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel before each place, counted from the margin, and how far the place is towards the next."""
    pixels = torch.minimum((places * sides).add_(0.5).clamp_(min=0), sides + 1)
    before = pixels.nan_to_num().floor_()
    return before, pixels.sub_(before)

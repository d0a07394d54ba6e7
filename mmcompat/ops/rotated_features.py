"""Features under rotated boxes, and rotated filters."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from mmcompat.ops.layout import in_current_layout
from mmcompat.ops.sampling import SumRows, crossed_taps, index_type, working_type


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """A RoI is its image's index, its centre, its sides and its angle."""
    if rois.dim() != 2 or rois.shape[1] != 6:
        raise ValueError(f"expected rois of (n, 6), got {tuple(rois.shape)}")
    (bins_h, bins_w), channels = _pair(output_size), input.shape[1]
    if len(rois) == 0:
        return input.new_zeros(0, channels, bins_h, bins_w) + input[:0].sum()  # in the graph, for DDP
    rois = torch.nan_to_num(rois.detach().to(working_type(input)), 0, 0, 0)
    centres = rois[:, 1:3] * spatial_scale - (0.5 if aligned else 0)
    sides = (rois[:, 3:5] * spatial_scale).clamp(min=-math.inf if aligned else 1)
    steps = sides / sides.new_tensor([bins_w, bins_h])
    counts = (torch.full_like(steps, sampling_ratio) if sampling_ratio > 0 else steps.ceil()).long().clamp(min=0)

    across, down = (each.repeat_interleave(bins_h * bins_w) for each in counts.unbind(1))
    line, place, starts, bins = crossed_taps(torch.zeros_like(down), down, torch.zeros_like(across), across)
    roi, row = (torch.div(bins, size, rounding_mode="trunc") for size in (bins_h * bins_w, bins_w))
    in_bins = (
        torch.stack([bins % bins_w, row % bins_h], 1) + (torch.stack([place, line], 1) + 0.5).to(rois) / counts[roi]
    )
    x, y = (in_bins * steps[roi] - sides[roi] / 2).unbind(1)
    turns = -rois[:, 5] if clockwise else rois[:, 5]
    cos, sin = turns.cos()[roi], turns.sin()[roi]
    x, y = y * sin + x * cos + centres[roi, 0], y * cos - x * sin + centres[roi, 1]
    pooled = _sum_samples(input, rois[:, 0].long()[roi], y, x, 1 / counts.prod(1).to(rois)[roi], starts, bins)
    return in_current_layout(pooled.view(-1, bins_h, bins_w, channels).permute(0, 3, 1, 2))


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: int | Sequence[int],
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """ReDet's, which also turns each RoI's orientation channels by its angle."""
    pooled = roi_align_rotated(features, rois, out_size, spatial_scale, num_samples, False, clockwise)
    turns = (rois[:, 5].detach().nan_to_num(0, 0, 0) * num_orientations / (2 * math.pi)).view(-1, 1, 1, 1)
    grouped = pooled.flatten(2).unflatten(1, (features.shape[1] // num_orientations, num_orientations))
    sources = torch.arange(num_orientations, device=rois.device).view(-1, 1) - turns.floor().long()
    lower, upper = (grouped.gather(2, (each % num_orientations).expand_as(grouped)) for each in (sources, sources + 1))
    return torch.lerp(lower, upper, (turns - turns.floor()).to(lower)).reshape(pooled.shape)


def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    """R3Det's: each pixel gains the features at its box's centre, and corners. mmcv reads a box's y first."""
    batch, channels, height, width = features.shape
    boxes = best_rbboxes.detach().to(working_type(features)).reshape(-1, 5, 1)
    y, x, box_width, box_height = (boxes[:, :4] * spatial_scale).unbind(1)
    along = box_width * boxes.new_tensor([0, 0.5, -0.5, -0.5, 0.5][:points])
    across = box_height * boxes.new_tensor([0, 0.5, 0.5, -0.5, -0.5][:points])
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    y, x = (y + along * sin + across * cos).flatten(), (x + along * cos - across * sin).flatten()
    every = torch.arange(len(boxes), device=boxes.device)
    pixels = every.repeat_interleave(points)
    images = torch.div(pixels, height * width, rounding_mode="trunc")
    added = _sum_samples(features, images, y, x, torch.ones_like(y), every * points, pixels)
    return in_current_layout(features + added.view(batch, height, width, channels).permute(0, 3, 1, 2))


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Each filter in each rotation. `indices` says, from 1, where a rotation puts each of a filter's entries."""
    _, inputs, orientations, height, width = input.shape
    sources = indices.reshape(-1, indices.shape[-1]).T.argsort(1)
    starts = torch.arange(inputs, device=input.device)[:, None] * sources.shape[1]
    turned = input.flatten(1).index_select(1, (starts + sources[:, None]).flatten())
    return turned.view(-1, inputs * orientations, height, width)


def _sum_samples(
    features: Tensor, images: Tensor, y: Tensor, x: Tensor, weights: Tensor, starts: Tensor, bags: Tensor
) -> Tensor:
    """A row for each bag of bilinear samples. Those over a pixel outside the map count as zero, as in mmcv."""
    _, channels, height, width = features.shape
    weights = weights * ((y >= -1) & (y <= height) & (x >= -1) & (x <= width))
    (lines, line_weights), (places, place_weights) = _neighbours(y, height), _neighbours(x, width)
    rows = ((lines + images[:, None] * height) * width)[:, :, None] + places[:, None]
    taps = (line_weights * weights[:, None])[:, :, None] * place_weights[:, None]
    table = features.to(weights.dtype).permute(0, 2, 3, 1).contiguous().view(-1, channels)
    integer = index_type(max(len(table), rows.numel(), len(starts)))
    starts, bags = (4 * starts).to(integer), bags.to(integer).repeat_interleave(4)
    return SumRows.apply(table, rows.flatten().to(integer), taps.flatten(), starts, bags).to(features.dtype)


def _neighbours(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    positions = positions.nan_to_num(0).clamp(0, size - 1)
    low = positions.long()
    beyond = positions - low
    return torch.stack([low, (low + 1).clamp(max=size - 1)], 1), torch.stack([1 - beyond, beyond], 1)

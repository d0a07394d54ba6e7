"""RoI max pooling, and deformable RoI pooling."""

from __future__ import annotations

from typing import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair

from mmcompat.ops.roi_align import roi_align, sample_points
from mmcompat.ops.sampling import working_type


def roi_pool(input: Tensor, rois: Tensor, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    """A RoI includes its last pixel, and its bins are rounded outwards. An empty bin gives zero."""
    bins_h, bins_w = _pair(output_size)
    _, channels, height, width = input.shape
    pooled = [input.new_zeros(0, channels, bins_h, bins_w) + input[:0].sum()]
    for roi in rois.detach().to(working_type(input)).cpu():
        rows, in_rows = _bin_pixels(roi[2] * spatial_scale, (roi[4] + 1) * spatial_scale, bins_h, height)
        columns, in_columns = _bin_pixels(roi[1] * spatial_scale, (roi[3] + 1) * spatial_scale, bins_w, width)
        maxima = input[int(roi[0])][:, rows].max(2).values[:, :, columns].max(3).values
        pooled.append((maxima * (in_rows[:, None] & in_columns).to(maxima))[None])
    return torch.cat(pooled)


def _bin_pixels(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Each bin's pixels, with its last repeated up to a common length, and whether it has any."""
    edges = torch.arange(bins + 1) * ((end - start) / bins) + start
    first, past = edges[:-1].floor().clamp(0, size).long(), edges[1:].ceil().clamp(0, size).long()
    pixels = torch.minimum(first[:, None] + torch.arange(max(1, int((past - first).max()))), past[:, None] - 1)
    return pixels.clamp(0, size - 1), (past > first) & (end > start)


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """RoIAlign with each bin moved by `gamma * offset` of its RoI's size. `offset` is (RoI, x and y, bins)."""
    if offset is None or offset.numel() == 0:
        pooled = roi_align(input, rois, output_size, spatial_scale, sampling_ratio)
        return pooled if offset is None else pooled + offset.sum()
    bins_h, bins_w = _pair(output_size)
    _, channels, height, width = input.shape
    dtype = working_type(input)
    corners = (rois[:, 1:].detach().to(dtype) * spatial_scale - 0.5).view(-1, 4, 1, 1)
    extent = corners[:, 2:] - corners[:, :2]
    bins = extent.new_tensor([bins_w, bins_h]).view(2, 1, 1)
    place = torch.stack(torch.broadcast_tensors(torch.arange(bins_w), torch.arange(bins_h)[:, None])).to(extent)
    shift = torch.nan_to_num(gamma * offset.to(dtype), 0, 0, 0)
    # Every bin becomes a RoI of one bin.
    start = corners[:, :2] + extent * (place / bins + shift)
    step = (extent / bins).expand_as(start)
    x, y = (
        sample_points(start[:, axis].flatten(), step[:, axis].flatten(), 1, size, sampling_ratio)
        for axis, size in enumerate((width, height))
    )
    ys, xs = (torch.cat([axis.low, axis.high], 2) for axis in (y, x))
    y_weights, x_weights = (torch.cat([axis.low_weight, axis.high_weight], 2) / axis.total for axis in (y, x))
    images = rois[:, 0].long().repeat_interleave(bins_h * bins_w).view(-1, 1, 1)
    rows = ((images * height + ys.transpose(1, 2)) * width + xs).flatten(1)
    table = input.to(dtype).permute(0, 2, 3, 1).reshape(-1, channels)
    weights = (y_weights.transpose(1, 2) * x_weights).flatten(1)
    if weights.requires_grad and not table.requires_grad:
        table = table.detach().requires_grad_()  # older torch differentiates the weights only then
    pooled = F.embedding_bag(rows, table.contiguous(), mode="sum", per_sample_weights=weights)
    return pooled.view(-1, bins_h, bins_w, channels).permute(0, 3, 1, 2).to(input.dtype).contiguous()

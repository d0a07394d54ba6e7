"""RoIAlign."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from mmcompat.ops.layout import in_current_layout
from mmcompat.ops.sampling import SumRows, crossed_taps, index_type, working_type

# Below this many channels (mask targets have one), listing the taps costs more than reading them.
_FEW_CHANNELS = 8


class _Axis(NamedTuple):
    """The sample points along one axis. Each tensor is (RoI, bin, sample)."""

    low: Tensor
    high: Tensor
    low_weight: Tensor
    high_weight: Tensor
    used: Tensor  # False where the RoI has fewer samples than the largest has
    total: Tensor  # (RoI, 1, 1): of a bin's samples, with those far outside the map, which are not listed


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """An aligned RoI of negative size has no adaptive samples and gives zeros, as in mmcv's CUDA kernel."""
    if pool_mode not in ("avg", "max") or rois.dim() != 2 or rois.shape[1] != 5:
        raise ValueError(f"expected 'avg' or 'max' and rois of (n, 5), got {pool_mode!r} and {tuple(rois.shape)}")
    bins_h, bins_w = _pair(output_size)
    _, channels, height, width = input.shape
    if len(rois) == 0:
        # Still part of the graph, so that DDP sees a gradient.
        return input.new_zeros(0, channels, bins_h, bins_w) + input[:0].sum()
    features = input.to(working_type(input))
    rois = torch.nan_to_num(rois.detach().to(features.dtype), 0, 0, 0)

    # On the CPU, torchvision lists every sample of a RoI, however far outside the map.
    if pool_mode == "avg" and (
        input.device.type != "cpu"
        or (channels < _FEW_CHANNELS and _longest_side(rois) * spatial_scale < 2 * max(height, width))
    ):
        import torchvision  # which takes a second

        pooled = torchvision.ops.roi_align(features, rois, (bins_h, bins_w), spatial_scale, sampling_ratio, aligned)
        return pooled.to(input.dtype)

    along_y, along_x = _axes(rois, features, (bins_h, bins_w), spatial_scale, sampling_ratio, aligned)
    pool = _max_pool if pool_mode == "max" else _average_pool
    return pool(features, rois[:, 0].long(), along_y, along_x).to(input.dtype)


def coarser_roi_align(
    input: Tensor, rois: Tensor, size: Sequence[int], fine_size: Sequence[int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    """`roi_align` to `fine_size`, averaged down to `size`, which divides it. For some RoIs, in float32, on the CPU."""
    rois = torch.nan_to_num(rois.detach().float(), 0, 0, 0)
    merged = (
        _Axis._make([*(each.reshape(len(rois), bins, -1) for each in axis[:-1]), axis.total * (fine // bins)])
        for axis, bins, fine in zip(_axes(rois, input, fine_size, scale, ratio, aligned), size, fine_size)
    )
    return _average_pool(input, rois[:, 0].long(), *merged)


def _axes(rois: Tensor, maps: Tensor, bins: Sequence[int], scale: float, ratio: int, aligned: bool) -> list[_Axis]:
    """Along y and along x."""
    left, top, right, bottom = (rois[:, 1:] * scale - (0.5 if aligned else 0)).unbind(1)
    shortest = -float("inf") if aligned else 1
    return [
        sample_points(start, (end - start).clamp(min=shortest), count, size, ratio)
        for start, end, count, size in zip((top, left), (bottom, right), bins, maps.shape[2:])
    ]


def _average_pool(features: Tensor, images: Tensor, along_y: _Axis, along_x: _Axis) -> Tensor:
    table = features.permute(0, 2, 3, 1).contiguous().view(-1, features.shape[1])
    pooled = SumRows.apply(table, *_average_taps(images, along_y, along_x, features.shape))
    return in_current_layout(pooled.view(*along_y.low.shape[:2], along_x.low.shape[1], -1).permute(0, 3, 1, 2))


def sample_points(start: Tensor, length: Tensor, bins: int, size: int, sampling_ratio: int) -> _Axis:
    step = (length / bins).view(-1, 1, 1)
    count = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    bin_start = start.view(-1, 1, 1) + torch.arange(bins).to(step)[:, None] * step
    spacing, most = step / count.clamp(min=1), max(1, int(count.max()))
    sample = torch.arange(most if sampling_ratio > 0 else min(most, 2 * size + 8)).to(step)
    if len(sample) < most:  # adaptive samples are over half a pixel apart, so this many span the map
        first = ((-2 - bin_start) / spacing.clamp(min=0.5)).floor() - 1
        sample = sample + torch.minimum(first, count - len(sample)).clamp(min=0)
    position = bin_start + (sample + 0.5) * step / count.clamp(min=1)
    used = (sample < count).expand_as(position)
    inside = used & (position >= -1) & (position <= size)
    position = position.clamp(0, size - 1)
    low = position.long()
    beyond = position - low
    return _Axis(low, (low + 1).clamp(max=size - 1), (1 - beyond) * inside, beyond * inside, used, count.clamp(min=1))


def _longest_side(rois: Tensor) -> float:
    return float((rois[:, 3:] - rois[:, 1:3]).max())


def _merged_taps(axis: _Axis, size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each bin's samples as one weight a pixel: the pixels, their weights, and each bin's first tap and count."""
    weights = axis.low_weight.new_zeros(*axis.low.shape[:2], size)
    weights.scatter_add_(2, axis.low, axis.low_weight / axis.total)
    weights.scatter_add_(2, axis.high, axis.high_weight / axis.total)
    bins, pixels = weights.view(-1, size).nonzero(as_tuple=True)
    counts = torch.bincount(bins, minlength=weights.numel() // size)
    shape = weights.shape[:2]
    return pixels, weights.view(-1, size)[bins, pixels], (counts.cumsum(0) - counts).view(shape), counts.view(shape)


def _average_taps(images: Tensor, along_y: _Axis, along_x: _Axis, shape: torch.Size) -> tuple[Tensor, ...]:
    """A bin's average is separable, so its taps are its rows times its columns: about a quarter of mmcv's reads."""
    batch, _, height, width = shape
    ys, y_weights, y_first, y_count = _merged_taps(along_y, height)
    xs, x_weights, x_first, x_count = _merged_taps(along_x, width)
    line_starts = (ys + images.repeat_interleave(y_count.sum(1)) * height) * width
    y, x, starts, bags = crossed_taps(y_first[:, :, None], y_count[:, :, None], x_first[:, None], x_count[:, None])
    rows = line_starts.index_select(0, y) + xs.index_select(0, x)
    weights = y_weights.index_select(0, y) * x_weights.index_select(0, x)
    integer = index_type(max(batch * height * width, len(bags), len(starts)))
    return rows.to(integer), weights, starts.to(integer), bags.to(integer)


def _max_pool(features: Tensor, images: Tensor, along_y: _Axis, along_x: _Axis) -> Tensor:
    floor = -10000.0  # mmcv's value for a bin with no sample
    pooled = []
    for roi, image in enumerate(images.tolist()):
        y, x = (
            _Axis._make([*(field[roi][:, axis.used[roi, 0]] for field in axis[:-1]), axis.total])
            for axis in (along_y, along_x)
        )
        plane = features[image]
        lines = plane[:, y.low] * y.low_weight[..., None] + plane[:, y.high] * y.high_weight[..., None]
        samples = lines[..., x.low] * x.low_weight + lines[..., x.high] * x.high_weight
        by_bin = samples.permute(0, 1, 3, 2, 4).flatten(3)
        pooled.append(torch.nn.functional.pad(by_bin, (1, 0), value=floor).max(3).values)
    return torch.stack(pooled)

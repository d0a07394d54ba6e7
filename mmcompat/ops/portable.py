"""Ops in terms that standard ONNX has, for `mmcompat export`. The arguments are those of mmcv's functions."""

from __future__ import annotations

import contextvars
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair

from mmcompat.errors import UserError

is_exporting: contextvars.ContextVar[bool] = contextvars.ContextVar("is_exporting", default=False)


def roi_align(input: Tensor, rois: Tensor, size: Any, scale: float, ratio: int, mode: str, aligned: bool) -> Tensor:
    import torchvision

    if mode != "avg":
        raise UserError(f"RoIAlign with pool_mode={mode!r} cannot be exported.")
    return torchvision.ops.roi_align(input, rois, size, scale, ratio, aligned)


def deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    return modulated_deform_conv2d(input, offset, None, weight, None, *geometry[:5])


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """For one image. Its taps are sampled side by side, for a 1x1 convolution."""
    kernel, places = [int(side) for side in weight.shape[2:]], []
    taps = kernel[0] * kernel[1]
    moves = offset.reshape(deform_groups, taps, 2, *offset.shape[2:])
    of_taps = torch.tensor([divmod(tap, kernel[1]) for tap in range(taps)], dtype=torch.float32)
    for axis, (step, margin, gap) in enumerate(zip(_pair(stride), _pair(padding), _pair(dilation))):
        windows = torch.arange(offset.shape[2 + axis]).float() * step - margin
        pixels = moves[:, :, axis] + (of_taps[:, axis] * gap)[:, None, None] + (windows if axis else windows[:, None])
        places.append((2 * pixels + 1) / input.shape[2 + axis] - 1)
    grid = torch.stack(places[::-1], 4).flatten(1, 2)
    sampled = F.grid_sample(input.reshape(deform_groups, -1, *input.shape[2:]), grid, align_corners=False)
    if mask is not None:
        sampled = sampled * mask.reshape(deform_groups, 1, -1, offset.shape[3])
    columns = sampled.reshape(1, int(weight.shape[1]) * groups * taps, *offset.shape[2:])
    return F.conv2d(columns, weight.reshape(int(weight.shape[0]), -1, 1, 1), bias, groups=groups)


def version_of(name: str) -> Callable[..., Tensor]:
    found: Any = {each.__name__: each for each in (roi_align, deform_conv2d, modulated_deform_conv2d)}.get(name)
    if found is None:
        raise UserError(f"mmcv's op {name} cannot be exported.")
    return found

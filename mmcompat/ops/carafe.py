"""CARAFE upsampling."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def carafe(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    """Each output pixel is its own weighted sum of the window around its source pixel."""
    batch, channels, height, width = features.shape
    area, per_group = kernel_size**2, channels // group_size
    windows = F.unfold(features, kernel_size, padding=kernel_size // 2)
    windows = windows.view(batch, group_size, per_group, area, height, width)
    weights = masks.to(features.dtype).reshape(batch, group_size, area, height, scale_factor, width, scale_factor)
    upsampled = torch.einsum("ngckhw,ngkhawb->ngchawb", windows, weights)
    return upsampled.reshape(batch, channels, height * scale_factor, width * scale_factor).contiguous()


def carafe_naive(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    return carafe(features, masks, kernel_size, group_size, scale_factor)

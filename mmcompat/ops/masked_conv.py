"""Masked convolution."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def masked_conv2d(
    features: Tensor, mask: Tensor, weight: Tensor, bias: Tensor | None, padding: int = 0, stride: int = 1
) -> Tensor:
    """A convolution that is zero where `mask` is not positive. Unlike mmcv's, it has a gradient."""
    return F.conv2d(features, weight, bias, stride, padding) * (mask[:, None] > 0)

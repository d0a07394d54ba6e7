"""3x3 convolution by Winograd's F(2, 3) down the rows: four 1x3 convolutions for two rows, in place of six.

It only adds, subtracts and halves, so it suits bfloat16, in which larger tiles would round too much.
"""

from __future__ import annotations

from typing import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def row_kernels(weight: Tensor) -> list[Tensor]:
    top, middle, bottom = weight.split(1, dim=2)
    outer = top + bottom
    return [top, (outer + middle) / 2, (outer - middle) / 2, bottom]


def convolve_row_pairs(input: Tensor, kernels: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """Stride 1 and padding 1. The result is channels-last."""
    images, channels, height, width = input.shape
    padded = F.pad(input.permute(0, 2, 3, 1), (0, 0, 0, 0, 1, 1 + height % 2))
    even, odd = padded.reshape(images, -1, 2, width, channels).unbind(2)
    first, second, third, fourth = even[:, :-1], odd[:, :-1], even[:, 1:], odd[:, 1:]
    mixtures = (first - third, second + third, third - second, second - fourth)
    a, b, c, d = (
        F.conv2d(rows.permute(0, 3, 1, 2), kernel, shift, padding=(0, 1)).permute(0, 2, 3, 1)
        for rows, kernel, shift in zip(mixtures, kernels, (None, bias, None, None))  # `b` is in both rows
    )
    output = torch.stack([a + b + c, b - c - d], 2).flatten(1, 2)
    return (output[:, :height].contiguous() if height % 2 else output).permute(0, 3, 1, 2)

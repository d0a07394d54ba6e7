"""Choosing the fastest way to do a convolution or a linear layer that autograd follows."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat import choices
from mmcompat.tuning import pointwise, winograd
from mmcompat.tuning.onednn import Geometry
from mmcompat.tuning.tiles import tiles_in
from mmcompat.tuning.transposing import channels_last

_FULLEST_TILES = 0.6
_NARROWEST_STRIDED = 32  # below a vector's channels, oneDNN's strided 1x1 writes past its buffer in backward
_FEWEST_CHANNELS_IN_PAIRS = 128
_FEWEST_PIXELS_IN_PAIRS = 1024


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """The result is channels-last."""
    if weight.shape[2:] == (1, 1) and geometry.stride != (1, 1) and weight.shape[1] < _NARROWEST_STRIDED:
        (down, across), (above, beside) = geometry.stride, geometry.padding
        input = F.pad(input, (beside, beside, above, above))[:, :, ::down, ::across]
        geometry = Geometry(groups=geometry.groups)
    input = channels_last(input)
    if weight.requires_grad and 1 in weight.shape:  # or its gradient gets strides that DDP warns of
        weight = weight.reshape(-1).view(weight.shape)
    if input.dtype == torch.float32:
        if geometry == Geometry() and weight.shape[2:] == (1, 1) and suits_pointwise(input, weight):
            return pointwise.convolve(input, weight, bias)
        if suits_winograd(input, weight, geometry, "training"):
            return winograd.Winograd.apply(input, weight, bias)
    return F.conv2d(input, weight, bias, *geometry)


def suits_pointwise(input: Tensor, weight: Tensor) -> bool:
    return choices.ours_wins("1x1, training", input.numel() * len(weight))


def suits_winograd(input: Tensor, weight: Tensor, geometry: Geometry, task: str) -> bool:
    if not _is_plain_3x3(weight, geometry):
        return False
    images, _, height, width = input.shape
    outputs, inputs = weight.shape[:2]
    # The transforms cost by the sum of the two, and the saving goes by their product.
    widths = [each for each in choices.WIDTHS if each * (outputs + inputs) <= 2.5 * outputs * inputs]
    tiles = tiles_in(height, width)
    is_full = height * width >= _FULLEST_TILES * 16 * tiles
    return bool(widths) and is_full and choices.ours_wins(f"3x3 of {widths[-1]}, {task}", images * tiles)


def suits_row_pairs(input: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    is_wide = weight.shape[1] >= 2 * _FEWEST_CHANNELS_IN_PAIRS and len(weight) >= _FEWEST_CHANNELS_IN_PAIRS
    return _is_plain_3x3(weight, geometry) and is_wide and input.numel() >= _FEWEST_PIXELS_IN_PAIRS * input.shape[1]


def _is_plain_3x3(weight: Tensor, geometry: Geometry) -> bool:
    return weight.shape[2:] == (3, 3) and geometry == winograd.GEOMETRY


def standardised(weight: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """ConvAWS's kernel. Its variance is the unbiased one, and `layer_norm`'s is not."""
    biased = 1 - len(weight) / weight.numel()
    return (F.layer_norm(weight, weight.shape[1:], eps=1e-5 * biased) * (scale * biased**0.5)).add_(shift)


def on_rows(input: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """A linear layer, as a 1x1 convolution of an image with a pixel for each row."""
    output = layer(input.contiguous().view(1, 1, -1, input.shape[-1]).permute(0, 3, 1, 2))
    return output.permute(0, 2, 3, 1).contiguous().view(*input.shape[:-1], -1)

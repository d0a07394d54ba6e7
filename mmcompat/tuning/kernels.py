"""Choosing the fastest way to do a convolution or a linear layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.ops.matmul import product
from mmcompat.tuning.gradients import needs_plain_backward
from mmcompat.tuning.winograd import Winograd, tiles_in

# Winograd's transforms cost in proportion to pixels and to kernels. Below these they eat what it saves.
_FEWEST_CHANNELS = 128
_FEWEST_TILES = 48
_FULLEST_TILES = 0.6
_FEWEST_PIXELS_IN_PAIRS = 1024


class Geometry(NamedTuple):
    """The last arguments of `conv2d`."""

    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int

    def output_shape(self, input: Tensor, weight: Tensor) -> tuple[int, ...]:
        axes = zip(input.shape[2:], weight.shape[2:], self.stride, self.padding, self.dilation)
        sides = ((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
        return (len(input), len(weight), *sides)


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """The result is channels-last."""
    input = input.contiguous(memory_format=torch.channels_last)
    if input.dtype == torch.float32 and geometry.groups == 1:
        if weight.shape[2:] == (1, 1) and geometry.padding == (0, 0):
            pixels, (down, across) = input.permute(0, 2, 3, 1), geometry.stride
            pixels = pixels if down == across == 1 else pixels[:, ::down, ::across]
            return _Linear.apply(pixels, weight.flatten(1), bias, True)
        if suits_winograd(input, weight, geometry):
            return Winograd.apply(input, weight, bias)
    return F.conv2d(input, weight, bias, *geometry)


def suits_winograd(input: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    images, _, height, width = input.shape
    tiles = tiles_in(height, width)
    return (
        _is_plain_3x3(weight, geometry)
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and images * tiles >= _FEWEST_TILES
        and height * width >= _FULLEST_TILES * 16 * tiles
    )


def suits_row_pairs(input: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    is_wide = weight.shape[1] >= 2 * _FEWEST_CHANNELS and len(weight) >= _FEWEST_CHANNELS
    return _is_plain_3x3(weight, geometry) and is_wide and input.numel() >= _FEWEST_PIXELS_IN_PAIRS * input.shape[1]


def _is_plain_3x3(weight: Tensor, geometry: Geometry) -> bool:
    return weight.shape[2:] == (3, 3) and geometry == ((1, 1), (1, 1), (1, 1), 1)


def standardised(weight: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """ConvAWS's kernel. Its variance is the unbiased one, and `layer_norm`'s is not."""
    biased = 1 - len(weight) / weight.numel()
    return (F.layer_norm(weight, weight.shape[1:], eps=1e-5 * biased) * (scale * biased**0.5)).add_(shift)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _Linear.apply(input, weight, bias, False) if input.dtype == torch.float32 else F.linear(input, weight, bias)


class _Linear(torch.autograd.Function):
    """With one thread, torch gives even 1x1 convolutions to MKL and not to oneDNN."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, as_image: bool) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.as_image = as_image
        output = product(input.reshape(-1, input.shape[-1]), weight.T).contiguous().view(*input.shape[:-1], len(weight))
        if bias is not None:
            output += bias
        # Detached, since autograd forbids in-place changes, such as ReLU's, to a view that a Function returns.
        return (output.permute(0, 3, 1, 2) if as_image else output).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias, _ = ctx.needs_input_grad
        rows = (gradient.permute(0, 2, 3, 1) if ctx.as_image else gradient).reshape(-1, len(weight))
        multiply = torch.matmul if needs_plain_backward(gradient) else product
        return (
            multiply(rows, weight).reshape(input.shape) if for_input else None,
            multiply(rows.T, input.reshape(-1, input.shape[-1])) if for_weight else None,
            rows.sum(0) if for_bias else None,
            None,
        )

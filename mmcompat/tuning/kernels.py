"""Choosing the fastest way to do a convolution or a linear layer."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mmcompat.ops.matmul import product
from mmcompat.tuning.winograd import Winograd, tiles_in

# Winograd's transforms cost in proportion to pixels and to kernels. Below these they eat what it saves.
_FEWEST_CHANNELS = 128
_FEWEST_TILES = 48
_FULLEST_TILES = 0.6
_FEWEST_PIXELS_IN_PAIRS = 1024


def convolve(layer: nn.Conv2d, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The result is channels-last."""
    input = input.contiguous(memory_format=torch.channels_last)
    if input.dtype == torch.float32 and layer.groups == 1:
        if layer.kernel_size == (1, 1) and layer.padding == (0, 0):
            pixels = input.permute(0, 2, 3, 1)
            pixels = pixels if layer.stride == (1, 1) else pixels[:, :: layer.stride[0], :: layer.stride[1]]
            return _Linear.apply(pixels, weight.flatten(1), bias, True)
        if suits_winograd(layer, input):
            return Winograd.apply(input, weight, bias)
    return F.conv2d(input, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)


def suits_winograd(layer: nn.Conv2d, input: Tensor) -> bool:
    images, _, height, width = input.shape
    tiles = tiles_in(height, width)
    return (
        _is_plain_3x3(layer)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        and images * tiles >= _FEWEST_TILES
        and height * width >= _FULLEST_TILES * 16 * tiles
    )


def suits_row_pairs(layer: nn.Conv2d, input: Tensor) -> bool:
    is_wide = layer.in_channels >= 2 * _FEWEST_CHANNELS and layer.out_channels >= _FEWEST_CHANNELS
    return _is_plain_3x3(layer) and is_wide and input[:, 0].numel() >= _FEWEST_PIXELS_IN_PAIRS


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    return shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)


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
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias, _ = ctx.needs_input_grad
        rows = (gradient.permute(0, 2, 3, 1) if ctx.as_image else gradient).reshape(-1, len(weight))
        return (
            product(rows, weight).reshape(input.shape) if for_input else None,
            product(rows.T, input.reshape(-1, input.shape[-1])) if for_weight else None,
            rows.sum(0) if for_bias else None,
            None,
        )

"""A 1x1 convolution of channels-last maps, by oneDNN."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.ops.matmul import product_by_onednn
from mmcompat.tuning.gradients import convolution_gradients, needs_plain_backward
from mmcompat.tuning.onednn import POINTWISE
from mmcompat.tuning.transposing import channels_last

_FEWEST_WEIGHTS = 2**17  # from which the kernel's gradient is faster as a matrix product


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.requires_grad and weight.numel() >= _FEWEST_WEIGHTS:
        return _Wide.apply(input, weight, bias)
    return F.conv2d(input, weight, bias, *POINTWISE)


class _Wide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return F.conv2d(input, weight, bias, *POINTWISE)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        if needs_plain_backward(gradient):
            return convolution_gradients(gradient, input, weight, POINTWISE, ctx.needs_input_grad)
        for_input, for_weight, for_bias = ctx.needs_input_grad
        pulled, pixels = (channels_last(maps).permute(0, 2, 3, 1).flatten(0, 2) for maps in (gradient, input))
        of_input = of_weight = None
        if for_input:
            rows = product_by_onednn(pulled, weight.flatten(1))
            of_input = rows.view(len(input), *input.shape[2:], -1).permute(0, 3, 1, 2)
        if for_weight:
            of_weight = product_by_onednn(pulled.T, pixels).reshape(-1).view(weight.shape)
        return of_input, of_weight, pulled.sum(0) if for_bias else None

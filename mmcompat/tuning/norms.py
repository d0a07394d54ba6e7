"""BatchNorm and GroupNorm on large channels-last maps, with statistics as exact as stock's.

torch's own kernels for that layout add up a whole map in float32, which rounds some 400 times more. Here each
column of pixels is added up by itself, and the columns are then combined.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.tuning.gradients import needs_plain_backward
from mmcompat.tuning.transposing import channels_last


def _moments(maps: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Of each group of channels, over all of `maps`."""
    columns = maps.permute(0, 2, 3, 1).flatten(2).flatten(0, 1)
    means, variances = (
        part.view(maps.shape[3], groups, -1).transpose(0, 1).flatten(1)
        for part in torch.batch_norm_update_stats(columns, None, None, 0)
    )
    mean = means.mean(1, keepdim=True)
    return mean[:, 0], (variances + (means - mean).square()).mean(1)


class BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, running: Any, momentum: float, eps: float
    ) -> Tensor:
        mean, variance = _moments(input, input.shape[1])
        count = input.numel() // len(mean)
        for kept, now in zip(running, (mean, variance * count / (count - 1))):
            if kept is not None:
                kept.data.lerp_(now, momentum)
        ctx.save_for_backward(input, weight, mean, (variance + eps).rsqrt())
        ctx.eps = eps
        return F.batch_norm(input, mean, variance, weight, bias, False, 0, eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, *moments = ctx.saved_tensors
        gradient = gradient if needs_plain_backward(gradient) else channels_last(gradient)
        options = (True, ctx.eps, ctx.needs_input_grad[:3])
        return (
            *torch.ops.aten.native_batch_norm_backward(gradient, input, weight, None, None, *moments, *options),
            None,
            None,
            None,
        )


class GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        mean, variance = map(torch.stack, zip(*(_moments(image, groups) for image in input.split(1))))
        inverse = (variance + eps).rsqrt()
        ctx.save_for_backward(input, weight, bias, mean, inverse)
        ctx.groups, ctx.eps = groups, eps
        scale = inverse[..., None] * weight.view(groups, -1)
        shift = bias.view(groups, -1) - mean[..., None] * scale
        per_channel = (len(input), -1, 1, 1)
        return torch.addcmul(shift.view(per_channel), input, scale.view(per_channel), out=torch.empty_like(input))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, bias, mean, inverse = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        if needs_plain_backward(gradient):
            sources, is_recorded = (
                [each for each in (input, weight, bias) if each.requires_grad],
                torch.is_grad_enabled(),
            )
            with torch.enable_grad():
                output = F.group_norm(input, ctx.groups, weight, bias, ctx.eps)
            found = iter(torch.autograd.grad(output, sources, gradient, create_graph=is_recorded))
            return (*(next(found) if each else None for each in wanted), None, None)
        gradient, sizes = (
            channels_last(gradient),
            (*input.shape[:2], input[0, 0].numel()),
        )
        return (
            *torch.ops.aten.native_group_norm_backward(
                gradient, input, mean, inverse, weight, *sizes, ctx.groups, wanted
            ),
            None,
            None,
        )

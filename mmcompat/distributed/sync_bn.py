"""Batch normalisation over all ranks, on any device."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

from mmcompat.distributed.group import world_size


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Any = None,
) -> Tensor:
    """Equals BatchNorm on the ranks' joined batch. A rank's batch may have any size, zero too."""
    if world_size() == 1:
        return F.batch_norm(input, running_mean, running_var, weight, bias, True, momentum, eps)
    return _Synchronised.apply(input, running_mean, running_var, weight, bias, momentum, eps, group)


class _Synchronised(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        running_mean: Any,
        running_var: Any,
        weight: Any,
        bias: Any,
        momentum: float,
        eps: float,
        group: Any,
    ) -> Tensor:
        x = input if input.dtype == torch.float64 else input.float()
        channels = x.shape[1]
        count = x.numel() // channels
        sums = x.new_zeros(3, channels, dtype=torch.float64)  # double, since the variance is a difference of these
        if count:
            var, mean = (part.double() for part in torch.var_mean(x, _other_axes(x), unbiased=False))
            sums = torch.stack([torch.ones_like(mean), mean, var + mean**2]) * count
        dist.all_reduce(sums, group=group)
        total = sums[0].clamp(min=1)
        mean = sums[1] / total
        var = (sums[2] / total - mean**2).clamp(min=0)
        if running_mean is not None:
            rate = momentum * (sums[0] > 1)
            running_mean += (rate * (mean - running_mean)).to(running_mean.dtype)
            running_var += (rate * (var * total / (total - 1).clamp(min=1) - running_var)).to(running_var.dtype)
        mean, var, total = mean.to(x.dtype), var.to(x.dtype), total.to(x.dtype)
        ctx.save_for_backward(input, weight, mean, (var + eps).rsqrt(), total)
        ctx.group = group
        return F.batch_norm(x, mean, var, weight, bias, False, 0, eps).to(input.dtype) if count else input.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, mean, inverse_std, total = ctx.saved_tensors
        per_channel = (-1, *[1] * (input.dim() - 2))
        gradient, centred = gradient.to(mean.dtype), input - mean.view(per_channel)
        own = torch.stack(
            [gradient.sum(_other_axes(input)), (gradient * centred).sum(_other_axes(input)) * inverse_std]
        )
        sums = own.clone()
        dist.all_reduce(sums, group=ctx.group)
        scale = inverse_std if weight is None else inverse_std * weight
        centred.mul_((-sums[1] * inverse_std / total).view(per_channel)).add_(gradient)
        centred.sub_((sums[0] / total).view(per_channel)).mul_(scale.view(per_channel))
        # Each rank's own part: DDP averages these as it does every other gradient.
        affine = (None, None) if weight is None else (own[1], own[0])
        return (centred.to(input.dtype), None, None, *affine, None, None, None)


def _other_axes(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


class CpuSyncBatchNorm(_BatchNorm):
    """`nn.SyncBatchNorm`'s state and maths. It is no subclass, since DDP refuses those on the CPU."""

    process_group: Any = None

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input, got {input.dim()}D")

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or world_size() == 1:
            return super().forward(input)
        momentum = self.momentum or 0.0
        if self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else momentum
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        return sync_batch_norm(input, *state, momentum, self.eps, self.process_group)


def convert_for_cpu(model: nn.Module) -> None:
    """In place, so that parameters, hooks and references to the layers stay."""
    for layer in model.modules():
        if type(layer).forward is nn.SyncBatchNorm.forward:  # mmcv has subclasses of its own
            layer.__class__ = CpuSyncBatchNorm

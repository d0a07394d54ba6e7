"""Gradients that were being accumulated when a checkpoint was saved."""

from __future__ import annotations

from typing import Dict

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mmcompat.distributed import group

Gradients = Dict[str, Tensor]
_MOST_BYTES_APART = 2**30


def collect(model: nn.Module) -> list[Gradients]:
    """Collective, and for rank 0. Each rank's own, which resumes exactly, or their mean where that is too much."""
    own = {name: p.grad.cpu() for name, p in model.named_parameters() if p.grad is not None}
    sums = [float(gradient.abs().sum()) for gradient in own.values()]
    if not group.on_any_rank(any(sums)):
        return []
    if len(group.ranks_sharing(sums)) == group.world_size():  # DDP has averaged them
        return [own]
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if group.world_size() * sum(p.numel() * p.element_size() for p in trained.values()) <= _MOST_BYTES_APART:
        return group.gather(own) or []
    used = set(group.distinct(own))
    mean = {n: own.get(n, torch.zeros(p.shape)) / group.world_size() for n, p in trained.items() if n in used}
    for part in mean.values():
        dist.all_reduce(part, group=group.object_group())
    return [mean]


def restore(model: nn.Module, saved: list[Gradients]) -> None:
    """On another number of ranks, each takes the mean."""
    parts = [saved[group.rank()]] if len(saved) == group.world_size() else saved
    for name, parameter in model.named_parameters():
        if found := [part[name] for part in parts if name in part]:
            parameter.grad = torch.empty_like(parameter).copy_(torch.stack(found).sum(0) / len(parts))

"""What the shared code asks of this line's runners."""

from __future__ import annotations

import zlib
from typing import Any

import torch

from mmcompat.distributed import group
from mmcompat.stacks.common.datasets import is_a


def counts_epochs(runner: Any) -> bool:
    return not is_a(runner, "IterBasedRunner")


def scales_loss(runner: Any) -> bool:
    return any(getattr(getattr(hook, "loss_scaler", None), "is_enabled", bool)() for hook in runner.hooks)


def with_every_ranks_terms(losses: dict[str, Any]) -> dict[str, Any]:
    """mmdet averages each term over the ranks, and some heads leave terms out of a batch without instances."""
    if group.world_size() == 1:
        return losses
    names = zlib.crc32(" ".join(losses).encode())
    first = next(iter(losses.values()))
    zero = (first[0] if isinstance(first, list) else first).new_zeros(())
    extremes = torch.tensor([names, -names], device=zero.device)
    torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX)
    if extremes[0] == -extremes[1]:
        return losses
    return {name: losses.get(name, zero) for names in group.from_every_rank(list(losses)) for name in names}


def save_now(runner: Any) -> str:
    """From `after_train_iter`. The checkpoint's name."""
    done = runner.iter + 1
    name = f"epoch_{runner.epoch}_iter_{done}.pth" if counts_epochs(runner) else f"iter_{done}.pth"
    if group.rank() == 0:
        runner.save_checkpoint(runner.work_dir, filename_tmpl=name)
    return name

"""What the shared code asks of this line's runners."""

from __future__ import annotations

import os
import zlib
from typing import Any

import torch

from mmcompat.distributed import group
from mmcompat.stacks.common.datasets import is_a
from mmcompat.stacks.common.saving import point_at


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


def accumulates_gradients(runner: Any) -> bool:
    plain = ("OptimizerHook", "Fp16OptimizerHook")  # which clear the gradients before each backward
    return any(is_a(hook, "OptimizerHook") and type(hook).__name__ not in plain for hook in runner.hooks)


def save_as(runner: Any, hook: Any, name: str) -> None:
    """From `after_train_iter`, to where the checkpoint hook saves."""
    folder = hook.out_dir if hook else runner.work_dir
    runner.save_checkpoint(folder, filename_tmpl=name, create_symlink=not hook or hook.args["create_symlink"])
    if folder != runner.work_dir:
        point_at(runner.work_dir, os.path.join(folder, name))

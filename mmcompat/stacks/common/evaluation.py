"""Evaluating, on every rank, the weights that rank 0 saves."""

from __future__ import annotations

from typing import Any

from mmcompat.stacks.common.events import on


@on("before_val_epoch")
def share_norm_statistics(runner: Any) -> None:
    """Each rank's BatchNorm has seen only its own batches. mmdet 2.x's hook sends rank 0's, and 3.x does not.

    This comes after the hooks, which may average the statistics or swap in EMA's.
    """
    import torch

    from mmcompat.distributed import group

    if group.world_size() == 1:
        return
    statistics = [
        buffer for name, buffer in runner.model.named_buffers() if name.endswith(("running_mean", "running_var"))
    ]
    shared = group.from_rank(0, [buffer.cpu() for buffer in statistics])
    with torch.no_grad():
        for buffer, value in zip(statistics, shared):
            buffer.copy_(value)

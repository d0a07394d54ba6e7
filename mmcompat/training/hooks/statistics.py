"""Evaluating, on every rank, the weights that rank 0 saves."""

from __future__ import annotations

import torch

from mmcompat.distributed import group
from mmcompat.interfaces import RunnerView
from mmcompat.training.hooks.base import Hook


class SharedStatistics(Hook):
    """Each rank's BatchNorm has seen only its own batches. mmdet 2.x's hook sends rank 0's, and 3.x does not."""

    @torch.no_grad()
    def evaluation_starts(self, runner: RunnerView) -> None:
        """The runner's hooks may have averaged the statistics, or swapped in EMA's."""
        if group.world_size() > 1:
            own = [
                each for name, each in runner.model.named_buffers() if name.endswith(("running_mean", "running_var"))
            ]
            for buffer, value in zip(own, group.from_rank(0, [buffer.cpu() for buffer in own])):
                buffer.copy_(value)

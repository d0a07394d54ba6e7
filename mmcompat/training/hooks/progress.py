"""Seeding each step, and keeping the run's position."""

from __future__ import annotations

from mmcompat.data.loading.order import reseed
from mmcompat.distributed import accumulated, group
from mmcompat.interfaces import RunnerView
from mmcompat.structure import unwrapped
from mmcompat.training.hooks.base import Hook


class Progress(Hook):
    def epoch_starts(self, runner: RunnerView) -> None:
        group.barrier()  # rank 0 may still be evaluating or saving, for longer than a step may take
        batches, position = self.run.batches, self.run.position
        if batches is not None and runner.counts_epochs():
            batches.epoch, position.saved.epoch_length = runner.epoch, len(batches)
            position.saved.batches_into_epoch = position.batches_done_before

    def step_starts(self, runner: RunnerView) -> None:
        position, self.run.stepping = self.run.position, runner
        reseed(position.seed, "step", runner.iteration)
        if position.accumulated:
            accumulated.restore(unwrapped(runner.model), position.accumulated)
            position.accumulated = []

    def step_ends(self, runner: RunnerView) -> None:
        position, self.run.stepping = self.run.position, None
        position.saved.batches_into_epoch += bool(position.saved.epoch_length)
        position.counters = dict(epoch=runner.epoch, iter=runner.iteration + 1)

    def epoch_ends(self, runner: RunnerView) -> None:
        position = self.run.position
        position.saved.batches_into_epoch = position.batches_done_before = 0
        position.counters = {}

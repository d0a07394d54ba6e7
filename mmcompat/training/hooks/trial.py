"""The run's part of a trial: it takes a step or two, and jumps over the rest of its schedule."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from mmcompat.interfaces import DatasetView, RunnerView, Trial
from mmcompat.training.hooks.base import Hook
from mmcompat.validation.trial import EVALUATED_IMAGES

if TYPE_CHECKING:
    from mmcompat.training.run import Run


class Shortcut(Hook):
    def __init__(self, run: Run, trial: Trial) -> None:
        super().__init__(run)
        self._trial, self._has_stepped = trial, False
        run.data.excerpts, run.data.known_bad, run.data.after_build = trial.excerpts, trial.known_bad, self._shorten

    def _shorten(self, view: DatasetView) -> None:
        if not view.layout().training:
            view.keep_first(EVALUATED_IMAGES)

    def training_starts(self, runner: RunnerView) -> None:
        if self.run.batches is not None:
            self.run.batches.most_samples = self._trial.images_a_step
        for parameter in runner.model.parameters():
            if parameter.requires_grad:  # a step from random weights, without a warm-up, could spoil them
                parameter.register_hook(torch.zeros_like)
        if runner.counts_epochs():
            self._go_to(runner, min([*self._trial.epochs, runner.max_epochs - 1]))

    def epoch_starts(self, runner: RunnerView) -> None:
        if self.run.batches is not None and runner.counts_epochs():
            self.run.batches.most_batches = int(not self._has_stepped or runner.epoch == runner.max_epochs - 1)

    def step_starts(self, runner: RunnerView) -> None:
        self._trial.stage = "training"

    def step_is_done(self, runner: RunnerView) -> None:
        self._trial.stage, self._has_stepped = "going on from a step", True
        if not runner.counts_epochs() and runner.iteration < runner.max_iterations - 2:
            runner.jump_to(runner.epoch, runner.max_iterations - 2)  # the runner adds one

    def epoch_is_done(self, runner: RunnerView) -> None:
        if runner.counts_epochs() and runner.epoch < runner.max_epochs - 1:
            later = [epoch for epoch in (*self._trial.epochs, runner.max_epochs - 1) if epoch > runner.epoch]
            self._go_to(runner, min(later), runner_adds=1)

    def _go_to(self, runner: RunnerView, epoch: int, runner_adds: int = 0) -> None:
        runner.jump_to(max(0, epoch - runner_adds), max(0, epoch) * len(self.run.batches or ()))

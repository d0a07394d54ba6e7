"""Counting, in the log, the samples that were replaced."""

from __future__ import annotations

import logging

from mmcompat.distributed import group
from mmcompat.interfaces import RunnerView
from mmcompat.log import say, say_once
from mmcompat.structure import leaves
from mmcompat.training.hooks.base import Hook

_EVERY = 500  # iterations, for runs that have no epochs


class Replacements(Hook):
    def step_is_done(self, runner: RunnerView) -> None:
        if (runner.iteration + 1) % _EVERY == 0 or runner.iteration + 1 == runner.max_iterations:
            self.epoch_ends(runner)

    def epoch_ends(self, runner: RunnerView) -> None:
        for dataset in leaves(runner.train_loader().dataset):
            resampler = getattr(dataset, "mmcompat_resampler", None)
            if resampler is None or self.run.library is None:
                continue
            name_of, own_skipped = (
                self.run.library.view(dataset).name_of,
                resampler.skipped.nonzero().flatten().tolist(),
            )
            rejections = group.merged(int(resampler.rejections.sum()), int.__add__)
            resampler.rejections.zero_()
            if rejections:
                say(f"the pipeline rejected a sample {rejections:,} times since the last count; each was replaced")
            skipped = sorted(group.distinct(own_skipped))
            resampler.require_few(skipped, name_of)
            for index in skipped:
                say_once(f"skipped the bad sample {name_of(index)}", logging.WARNING)

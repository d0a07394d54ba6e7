"""One choice of kernels for all of a run's ranks and resumes, since another choice rounds otherwise."""

from __future__ import annotations

from mmcompat import choices
from mmcompat.distributed import group
from mmcompat.interfaces import RunnerView
from mmcompat.training.hooks.base import Hook
from mmcompat.tuning import timing
from mmcompat.validation.trial import current_trial


class Choosing(Hook):
    _has_pinned = False

    def training_starts(self, runner: RunnerView) -> None:
        run, saved = self.run, self.run.position.saved
        times = group.rank() == 0 and run.settings.tuning and run.engine.on_cpu() and current_trial.get() is None
        saved.choices = saved.choices or group.from_rank(0, dict(timing.of_this_machine()) if times else {})
        if not choices.are_pinned():  # by a run whose hook started this one
            choices.pin(saved.choices)
            self._has_pinned = True

    def close(self) -> None:
        if self._has_pinned:
            choices.pin(None)

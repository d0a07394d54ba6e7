"""A run's hooks, in the order in which each point calls them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mmcompat.distributed import job
from mmcompat.training.hooks.base import Hook
from mmcompat.training.hooks.choosing import Choosing
from mmcompat.training.hooks.progress import Progress
from mmcompat.training.hooks.rehearsal import REHEARSAL_KEY, Rehearsal
from mmcompat.training.hooks.replacements import Replacements
from mmcompat.training.hooks.reporting import Reporting
from mmcompat.training.hooks.statistics import SharedStatistics
from mmcompat.training.hooks.stopping import Stopping
from mmcompat.training.hooks.trial import Shortcut
from mmcompat.validation.trial import current_trial

if TYPE_CHECKING:
    from mmcompat.training.run import Run


def hooks_for(run: Run) -> list[Hook]:
    hooks: list[Hook] = [
        Choosing(run),
        Progress(run),
        run.exchange,
        SharedStatistics(run),
        Replacements(run),
        Stopping(run),
    ]
    if (trial := current_trial.get()) is not None:
        return [*hooks, Shortcut(run, trial)]
    if REHEARSAL_KEY in run.config:
        return [*hooks, Rehearsal(run)]
    return [Reporting(run), *hooks] if run.training and job.is_ours() else hooks

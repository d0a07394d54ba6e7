"""What a person sees of `mmcompat train`: a progress bar, each score, a closing summary and a page."""

from __future__ import annotations

import contextlib
import logging
import re
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from mmcompat import terminal
from mmcompat.checkpoints.latest import SaveLocations, to_use
from mmcompat.distributed import group
from mmcompat.files import replacing
from mmcompat.interfaces import RunnerView
from mmcompat.log import say
from mmcompat.structure import leaves
from mmcompat.training.hooks.base import Hook
from mmcompat.training.report.history import History
from mmcompat.training.report.review import Review, review_of

if TYPE_CHECKING:
    from rich.progress import Progress

PAGE = "report.html"
_HEADLINE = re.compile(r"(mAP|mAP_50|AP50|PQ|mIoU|top1|/AP|PCK|hmean|word_acc)$")
_STEPS_IN_THE_LOSS = 20


class Reporting(Hook):
    _history: History | None = None  # on rank 0
    _review: Review | None = None
    _bar: Progress | None = None

    def training_starts(self, runner: RunnerView) -> None:
        terminal.keep_output_in(runner.work_dir)
        if group.rank() == 0:
            self._history, self._started = History.until(runner.work_dir, runner.iteration), time.monotonic()

    def step_is_done(self, runner: RunnerView) -> None:
        if self._history is None or self.run.loss is None:
            return
        self._history.losses.append((runner.iteration + 1, float(self.run.loss)))
        if terminal.is_taken():
            self._bar = self._bar or _started_bar()
            recent = [loss for _, loss in self._history.losses[-_STEPS_IN_THE_LOSS:]]
            epoch = f"epoch {runner.epoch + 1}/{runner.max_epochs}  " * runner.counts_epochs()
            state: Any = dict(description=f"{epoch}loss {sum(recent) / len(recent):.3f}", total=runner.max_iterations)
            self._bar.update(self._bar.task_ids[0], completed=runner.iteration + 1, refresh=True, **state)

    def epoch_ends(self, runner: RunnerView) -> None:
        if self._history is not None:
            self._history.save()

    def scored_by_coco(self, evaluation: Any) -> None:
        if self._history is not None:
            with contextlib.suppress(KeyError, ValueError):  # a metric of the user's own may score labels without boxes
                self._review = review_of(evaluation)

    def evaluated(self, runner: RunnerView, scores: Mapping[str, Any]) -> None:
        if self._history is None or not self._history.losses:
            return
        step = self._history.losses[-1][0]
        headlines = {name.rpartition("/")[2]: float(each) for name, each in scores.items() if _HEADLINE.search(name)}
        self._history.scores.append((step, headlines))
        self._history.save()
        listed = "  ".join(f"{name} {score:.3f}" for name, score in headlines.items())
        terminal.show(f"step {step:,}: {listed or 'no score, as when nothing is detected'}")

    def run_ends(self, runner: RunnerView) -> None:
        self.close()
        if self._history is None or not self._history.losses:
            return
        try:
            self._sum_up(self._history, runner.work_dir)
        except Exception as error:  # the training has gone well, whatever its datasets let us show of it
            say(f"training is done, but there is no summary: {error}", logging.WARNING)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _sum_up(self, history: History, work_dir: str) -> None:
        from mmcompat.training.report.page import render_page

        config, library = self.run.config, self.run.library
        assert library is not None
        evaluated = leaves(self.run.datasets[-1]) if self._review else ()
        samples = {sample.id: sample for dataset in evaluated for sample in library.view(dataset).samples()}
        with replacing(Path(work_dir, PAGE)) as partial:
            partial.write_text(render_page(str(config.filename), history, self._review, samples), "utf-8")
        locations = SaveLocations.of(work_dir, library.dialect.saving(config), config.get("load_from"))
        checkpoint, minutes = (
            to_use(locations, library.dialect.keeps_best(config)),
            (time.monotonic() - self._started) / 60,
        )
        command = "predict {} IMAGES --out predicted" if library.name == "mmdet" else "test {}"
        say(
            f"trained in {minutes:.1f} min. {history.best()}\n  Checkpoint: {checkpoint}\n"
            f"  Curves and pictures: {Path(work_dir, PAGE)}\n"
            f"  Next: mmcompat {command.format(shlex.join([str(config.filename), work_dir]))}"
        )


def _started_bar() -> Progress:
    from rich import progress

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn())
    bar = progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=terminal.console(),
        auto_refresh=False,  # its thread could hold a lock when a loader forks
        speed_estimate_period=1800,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    bar.start()
    return bar

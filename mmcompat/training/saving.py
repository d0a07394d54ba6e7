"""What a run puts into its checkpoints, so that `resuming` can go on from them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from mmcompat.checkpoints.run_state import GRADIENTS_KEY, KEY
from mmcompat.checkpoints.saving import file_identity
from mmcompat.distributed import accumulated, group
from mmcompat.files import replacing
from mmcompat.interfaces import ConfigDict, RunnerView
from mmcompat.structure import unwrapped

if TYPE_CHECKING:
    from mmcompat.training.run import Run


def additions_to_meta(run: Run) -> ConfigDict:
    position, classes = run.position, list(map(str, run.classes)) if run.classes else None
    saved = dataclasses.asdict(dataclasses.replace(position.saved, classes=classes, saved_at=time.time()))
    return {KEY: saved, **({GRADIENTS_KEY: position.accumulated} if position.accumulated else {})}


@contextlib.contextmanager
def resumable(run: Run, runner: RunnerView) -> Iterator[None]:
    """Collective, around a save that training can go on from."""
    position = run.position
    if runner.accumulates_gradients():
        position.accumulated = accumulated.collect(unwrapped(runner.model))
    superseded, identity = position.interim_checkpoint, file_identity(position.interim_checkpoint or "")
    try:
        yield
    finally:
        position.accumulated = []
    position.saved_after, position.interim_checkpoint = position.counters.get("iter", runner.iteration), None
    if (
        superseded
        and identity
        and runner.limits_checkpoints()
        and group.rank() == 0
        and file_identity(superseded) == identity
    ):
        os.remove(superseded)


def save_interim(run: Run, runner: RunnerView) -> str:
    """Collective, after an iteration's hooks. The checkpoint's name."""
    done = runner.iteration + 1
    if run.position.saved_after == done:
        return "nothing more, since that iteration has a checkpoint"
    name = f"epoch_{runner.epoch}_iter_{done}.pth" if runner.counts_epochs() else f"iter_{done}.pth"
    run.position.saved.is_interim = True
    with resumable(run, runner):
        if group.rank() == 0:
            point_at(runner.work_dir, runner.save_as(name))
    return name


def point_at(work_dir: str, checkpoint: str) -> None:
    with replacing(Path(work_dir, "last_checkpoint")) as pointer:
        pointer.write_text(checkpoint if "://" in checkpoint else os.path.abspath(checkpoint))

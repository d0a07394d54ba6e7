"""What a run puts into its checkpoints, so that `resuming` can go on from them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from mmcompat.checkpoints.latest import pointed_at
from mmcompat.checkpoints.run_state import FEEDBACK_KEY, GRADIENTS_KEY, KEY
from mmcompat.checkpoints.saving import file_identity
from mmcompat.distributed import accumulated, group, job
from mmcompat.files import replacing
from mmcompat.interfaces import ConfigDict, RunnerView
from mmcompat.structure import unwrapped

if TYPE_CHECKING:
    from mmcompat.training.run import Run

_SPARE = "spare.pth"


def additions_to_meta(run: Run) -> ConfigDict:
    position, classes = run.position, list(map(str, run.classes)) if run.classes else None
    saved = dataclasses.asdict(dataclasses.replace(position.saved, classes=classes, saved_at=time.time()))
    tensors = {GRADIENTS_KEY: position.accumulated, FEEDBACK_KEY: position.feedback}
    return {KEY: saved, **{key: value for key, value in tensors.items() if value}}


@contextlib.contextmanager
def resumable(run: Run, runner: RunnerView) -> Iterator[None]:
    """Collective, around a save that training can go on from."""
    position = run.position
    if runner.accumulates_gradients():
        position.accumulated = accumulated.collect(unwrapped(runner.model))
    position.feedback = run.exchange.averager.feedback() if run.exchange.averager else {}
    superseded, identity = position.interim_checkpoint, file_identity(position.interim_checkpoint or "")
    try:
        yield
    finally:
        position.accumulated, position.feedback = [], {}
    _keep_a_spare(run, runner)
    position.saved_after, position.interim_checkpoint = position.counters.get("iter", runner.iteration), None
    if (
        superseded
        and identity
        and runner.limits_checkpoints()
        and group.rank() == 0
        and file_identity(superseded) == identity
    ):
        os.remove(superseded)


def _keep_a_spare(run: Run, runner: RunnerView) -> None:
    """Collective. A job that restarts may do so without rank 0's node, and so without its disk."""
    if not group.on_any_rank(job.can_restart()):
        return
    has_own_disk = group.rank() > 0 and run.claim is not None and run.claim.is_held
    keeper = group.merged(group.rank() if has_own_disk else 0, lambda lower, higher: lower or higher)
    path = group.from_rank(0, pointed_at(runner.work_dir) if group.rank() == 0 else None) if keeper else None
    if path and group.rank() == 0:
        with open(path, "rb") as file:
            group.send_file(file, 0, keeper)
    elif path and group.rank() == keeper:
        with replacing(Path(runner.work_dir, _SPARE)) as partial, open(partial, "wb") as spare:
            group.send_file(spare, 0, keeper)
        point_at(runner.work_dir, os.path.join(runner.work_dir, _SPARE))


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

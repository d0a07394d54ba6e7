"""Seeding each step, and stopping between two of them on SIGTERM."""

from __future__ import annotations

import functools
import os
import signal
import threading
from typing import Any

from mmcompat.distributed import job
from mmcompat.log import say
from mmcompat.stacks import adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.events import on
from mmcompat.stacks.common.saving import save_interim

_asked_to_stop = threading.Event()
_former_handler: list[Any] = []
_forking = threading.local()


@on("before_train_epoch")
def start_epoch(runner: Any) -> None:
    from mmcompat.distributed.group import barrier

    barrier()  # rank 0 may still be evaluating or saving, for longer than a step may take
    current = run.current
    if current is not None and current.batches is not None and adapter("runners").counts_epochs(runner):
        current.batches.epoch, current.mark.epoch_length = runner.epoch, len(current.batches)
        current.mark.batches_into_epoch = current.batches_done_before


@on("before_train_iter", when="before")
def start_step(runner: Any) -> None:
    from mmcompat.data.loading.order import reseed

    if run.current is not None:
        reseed(run.current.seed, "step", runner.iter)
        if not _former_handler and threading.current_thread() is threading.main_thread():
            job.note("training")
            _asked_to_stop.clear()
            _keep_handler_from_children()
            _former_handler.append(signal.signal(signal.SIGTERM, lambda *_: _asked_to_stop.set()))


@on("after_train_iter", when="before")
def count_step(runner: Any) -> None:
    if run.current is not None:
        run.current.mark.batches_into_epoch += bool(run.current.mark.epoch_length)
        run.current.position_to_save = dict(epoch=runner.epoch, iter=runner.iter + 1)


@on("after_train_iter")
def stop_if_asked(runner: Any) -> None:
    from mmcompat.distributed.group import barrier, on_any_rank

    if run.current is not None and on_any_rank(_asked_to_stop.is_set()):
        name = save_interim(run.current, runner)
        barrier()  # a rank that left early would get the one that saves killed
        say(f"stopped by SIGTERM after iteration {runner.iter + 1}, and saved {name}")
        job.note("saved")
        # torchrun would restart after any other status. `mmcompat train` reports the signal itself.
        raise SystemExit(0 if job.folder() else job.STOPPED_STATUS)


@on("after_train_epoch", when="before")
def end_epoch(runner: Any) -> None:
    if run.current is not None:
        run.current.mark.batches_into_epoch = run.current.batches_done_before = 0
        run.current.position_to_save = {}


@on("after_run")
def release_signal(_: Any) -> None:
    if _former_handler:
        signal.signal(signal.SIGTERM, _former_handler.pop() or signal.SIG_DFL)


def _hold_signal() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _let_signal_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _release_in_child() -> None:
    release_signal(None)
    _let_signal_through()


@functools.lru_cache(maxsize=None)
def _keep_handler_from_children() -> None:
    """A pool, such as VOC's metric forks, ends its workers with SIGTERM and then waits for them.

    The signal is held over the fork, since one that came before the child had dropped our handler would be lost.
    """
    os.register_at_fork(before=_hold_signal, after_in_parent=_let_signal_through, after_in_child=_release_in_child)

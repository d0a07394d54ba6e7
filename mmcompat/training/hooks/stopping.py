"""Saving and stopping between two steps, on SIGTERM."""

from __future__ import annotations

import threading

from mmcompat.distributed import group, job
from mmcompat.distributed.signals import StopRequest
from mmcompat.interfaces import RunnerView
from mmcompat.log import say
from mmcompat.training.hooks.base import Hook
from mmcompat.training.saving import save_interim


class Stopping(Hook):
    _request: StopRequest | None = None

    def step_starts(self, runner: RunnerView) -> None:
        if self._request is None and threading.current_thread() is threading.main_thread():
            job.note("training")
            self._request = StopRequest()

    def step_is_done(self, runner: RunnerView) -> None:
        if group.on_any_rank(self._request is not None and self._request.is_made):
            name = save_interim(self.run, runner)
            group.barrier()  # a rank that left early would get the one that saves killed
            say(f"stopped by SIGTERM after iteration {runner.iteration + 1}, and saved {name}")
            job.note("saved")
            # torchrun would restart after any other status. `mmcompat train` reports the signal itself.
            raise SystemExit(0 if job.folder() else job.STOPPED_STATUS)

    def close(self) -> None:
        # Once it is asked to stop, a rank is on its way out, and a second signal must not cut that short.
        if self._request is not None and not self._request.is_made:
            self._request.release()
            self._request = None

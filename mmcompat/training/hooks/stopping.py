"""Saving and stopping between two steps, on SIGTERM."""

from __future__ import annotations

import os
import threading
import time
from typing import Callable

import torch

from mmcompat.distributed import group, job, peers
from mmcompat.distributed.signals import StopRequest
from mmcompat.interfaces import RunnerView
from mmcompat.log import say
from mmcompat.training.hooks.base import Hook
from mmcompat.training.saving import save_interim

_AGENTS_DELAY = 10  # seconds, between one node's torchrun noticing a new node and another's


class Stopping(Hook):
    _request: StopRequest | None = None
    _vote: Callable[[], list[bool]] | None = None

    def step_starts(self, runner: RunnerView) -> None:
        if self._request is None and threading.current_thread() is threading.main_thread():
            job.note("training")
            self._request = StopRequest()

    def backward_ends(self) -> None:
        """The vote travels while the optimiser steps."""
        if self._vote is not None:
            self._vote()
        self._vote = group.start_vote([self._is_asked()])

    def step_is_done(self, runner: RunnerView) -> None:
        vote, self._vote = self._vote or group.start_vote([self._is_asked()]), None
        if vote()[0]:
            name = save_interim(self.run, runner)
            group.barrier()  # a rank that left early would get the one that saves killed
            peers.set_resting(True)
            say(f"stopped by SIGTERM after iteration {runner.iteration + 1}, and saved {name}")
            job.note("saved")
            if job.is_ours() and not os.environ.get(job.ELASTIC_VARIABLE):
                raise SystemExit(0)  # torchrun would restart after any other status. The command reports the signal.
            # Where a node joins, each torchrun stops its own ranks. One that left sooner would count as failed.
            deadline = time.monotonic() + _AGENTS_DELAY * (os.environ.get("GROUP_WORLD_SIZE", "1") != "1")
            while not self._is_asked() and time.monotonic() < deadline:
                time.sleep(0.1)
            raise SystemExit(job.STOPPED_STATUS)

    def run_ends(self, runner: RunnerView) -> None:
        """No rank leaves while another still needs it. On a GPU, a collective returns before it is done."""
        if not self.run.engine.on_cpu() and torch.cuda.is_available():
            torch.cuda.synchronize()
        group.barrier()

    def _is_asked(self) -> bool:
        return self._request is not None and self._request.is_made

    def close(self) -> None:
        # Once it is asked to stop, a rank is on its way out, and a second signal must not cut that short.
        if self._request is not None and not self._request.is_made:
            self._request.release()
            self._request = None

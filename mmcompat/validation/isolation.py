"""Running the user's job in a forked process that leaves no trace: it writes, sends and starts nothing outside."""

from __future__ import annotations

import contextlib
import contextvars
import json
import logging
import os
import select
import signal
import sys
import tempfile
import threading
import time
from typing import Any, Callable, Iterator

import psutil
import torch
import torch.distributed as dist

from mmcompat import terminal
from mmcompat.distributed import peers
from mmcompat.findings import Entry
from mmcompat.validation.report import Report

_MOST_SECONDS = 900
_IDLE_SECONDS = 20.0
_GAVE_UP = 75  # an exit status
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_APPEND
# Python's audit events, with the places of the paths that they change.
_CHANGES = {
    "os.mkdir": [0],
    "os.remove": [0],
    "os.rmdir": [0],
    "os.rename": [0, 1],
    "os.symlink": [1],
    "os.link": [1],
    "os.truncate": [0],
}
_REACHING_OUT = (
    "socket.connect",
    "socket.getaddrinfo",
    "socket.sendto",
    "subprocess.Popen",
    "os.system",
    "os.posix_spawn",
    "os.killpg",
)


class Refused(PermissionError):
    """The job did something that a trial may not. That is no fault of the job's."""


class Isolated:
    """Starts at once. `work` gets a folder of its own."""

    def __init__(self, what: str, work: Callable[[str], list[Entry]], threads: int) -> None:
        self._what, self._work, self._threads = what, work, threads
        self._start()

    def _start(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mmcompat-trial-")
        self._results, sending = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _be_child(self._what, self._work, os.path.realpath(self._folder.name), self._threads, sending)
            finally:
                os._exit(0)
        os.close(sending)

    def entries(self) -> list[Entry]:
        """Waits for them."""
        deadline = time.monotonic() + _MOST_SECONDS
        try:
            received = self._receive(deadline, may_idle=False)
            if received is None:
                # A lock that another thread held at the fork is never released here.
                self.end()
                self._start()
                received = self._receive(deadline, may_idle=True)
        finally:
            status = self.end()
        if received and received.endswith(b"\n"):
            return Report.from_json(json.loads(received)).entries
        is_late = status == _GAVE_UP or time.monotonic() > deadline
        cause = "it took too long" if is_late else f"its process ended with status {status}"
        return [Entry("not-checked", self._what, cause)]

    def _receive(self, deadline: float, may_idle: bool) -> bytes | None:
        """None if the process has stopped using the processor."""
        received, used = b"", self._processor_seconds()
        while not received.endswith(b"\n") and time.monotonic() < deadline:
            if select.select([self._results], [], [], _IDLE_SECONDS)[0]:
                if not (piece := os.read(self._results, 2**16)):
                    break
                received += piece
            elif used == (used := self._processor_seconds()) and not may_idle:
                return None
        return received

    def _processor_seconds(self) -> float:
        seconds = 0.0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:2])
        return seconds

    def _processes(self) -> list[psutil.Process]:
        child = psutil.Process(self._pid)  # which is there until it is waited for
        return [*child.children(recursive=True), child]

    def end(self) -> int:
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        status = os.waitpid(self._pid, 0)[1]
        os.close(self._results)
        self._folder.cleanup()
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


@contextlib.contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """In an isolated process, which ends if this takes longer."""
    timer = threading.Timer(seconds, os._exit, [_GAVE_UP])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def was_refused(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Refused) or was_refused(error.__cause__ or error.__context__))


def _be_child(what: str, work: Callable[[str], list[Entry]], folder: str, threads: int, sending: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.disable()  # the run's log is open already, and is not to get the trial's scores
    for stream in (1, 2, *terminal.descriptors()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - until the process ends
    for name in (
        "RANK",
        "LOCAL_RANK",
        "WORLD_SIZE",
        "LOCAL_WORLD_SIZE",
        "MMCOMPAT_JOB",
        "TORCHELASTIC_MAX_RESTARTS",
        "TORCHELASTIC_ERROR_FILE",
    ):
        os.environ.pop(name, None)
    os.environ["HF_HUB_OFFLINE"] = "1"
    # The job's ranks and its GPU are the parent's.
    peers.forget()
    if dist.is_available():
        dist.distributed_c10d.GroupMember.WORLD = None
    vars(torch.cuda).update(is_available=lambda: False, device_count=lambda: 0)
    tempfile.tempdir, sys.dont_write_bytecode = folder, True
    sys.addaudithook(lambda event, arguments: _refuse_traces(event, arguments, folder))

    def report() -> None:
        torch.set_num_threads(threads)
        with open(sending, "w") as pipe:
            try:
                entries = work(folder)
            except Exception as error:
                entries = [Entry("not-checked", what, f"{type(error).__name__}: {error}")]
            print(json.dumps(Report(entries).to_json()), file=pipe)

    # OpenMP's threads are lost in a fork. A new thread gets new ones, where this one would wait for them for ever.
    context = contextvars.copy_context()
    worker = threading.Thread(target=context.run, args=(report,))
    worker.start()
    worker.join()


def _refuse_traces(event: str, arguments: tuple[Any, ...], folder: str) -> None:
    if event in _REACHING_OUT or (event == "os.kill" and arguments[1] and not _is_our_child(arguments[0])):
        raise Refused(f"a trial does no {event}")
    places = [0] if event == "open" and arguments[2] & _WRITING else _CHANGES.get(event, ())
    for path in (arguments[place] for place in places if not isinstance(arguments[place], int)):
        is_by_descriptor = (
            event != "open" and isinstance(arguments[-1], int) and arguments[-1] > 2 and not os.path.isabs(path)
        )
        is_there = event == "os.mkdir" and os.path.isdir(path)
        if not (is_by_descriptor or is_there or os.path.realpath(os.fsdecode(path)).startswith((folder, "/dev/"))):
            raise Refused(f"a trial does not write to {path}")


def _is_our_child(pid: int) -> bool:
    return any(child.pid == pid for child in psutil.Process().children())

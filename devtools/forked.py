"""Real ranks in real processes, forked from a server that has imported mmdet once, which saves seconds a job."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import psutil

import mmcompat
from mmcompat.patching import is_disabled

_server = multiprocessing.get_context("forkserver")
PRELOADED = ["mmcompat", "mmdet.apis", "mmdet.models", "mmdet.datasets", "torch._dynamo"]


@dataclasses.dataclass
class Outcome:
    statuses: list[int | None]  # None: the rank had to be killed
    output: str

    @property
    def ok(self) -> bool:
        return all(status == 0 for status in self.statuses)


def free_port() -> int:
    """It is left in TIME_WAIT, where a server may still ask for it, but no other process is handed it by chance."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def torchrun_environment(ranks: int) -> list[dict[str, str]]:
    shared = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()), WORLD_SIZE=str(ranks))
    return [dict(shared, RANK=str(rank), LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(ranks)) for rank in range(ranks)]


def run_script(
    script: str | Path,
    arguments: Sequence[Any] | Callable[[int], Sequence[Any]],
    environments: Sequence[Mapping[str, str]],
    timeout: float = 300,
    grace: float = 30,
) -> Outcome:
    """One process for each environment. After one fails, the others have `grace` seconds to end by themselves."""
    # Stock mmdet may fail as it is imported, which has to end a rank and not the server.
    _server.set_forkserver_preload(["torch", "cv2"] if is_disabled() else PRELOADED)
    with tempfile.TemporaryDirectory() as scratch:
        processes = []
        for rank, environment in enumerate(environments):
            argv = [str(script), *map(str, arguments(rank) if callable(arguments) else arguments)]
            variables = {**os.environ, "TORCHELASTIC_ERROR_FILE": f"{scratch}/{rank}/error.json", **environment}
            processes.append(_server.Process(target=_be_rank, args=(argv, variables, f"{scratch}/output")))
            processes[-1].start()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and any(process.is_alive() for process in processes):
            if any(process.exitcode for process in processes):
                deadline = min(deadline, time.monotonic() + grace)
            time.sleep(0.05)
        statuses = [process.exitcode for process in processes]
        for process in processes:
            if process.is_alive():
                _print_stacks(process.pid or 0)
                kill_tree(process.pid or 0)
            process.join()
        return Outcome(statuses, Path(scratch, "output").read_text(errors="replace"))


def run_command(arguments: Sequence[Any], timeout: float = 300, **variables: str) -> Outcome:
    """`mmcompat ...`, past the start of an interpreter."""
    return run_script(Path(mmcompat.__file__).with_name("__main__.py"), arguments, [variables], timeout)


def _print_stacks(pid: int) -> None:
    """Into the job's output, which then shows where it hung."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            member.send_signal(signal.SIGUSR2)
            time.sleep(0.1)


def kill_tree(pid: int) -> None:
    try:
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    for member in family:
        try:
            member.kill()
        except psutil.NoSuchProcess:
            continue


def _be_rank(argv: list[str], variables: dict[str, str], output: str) -> None:
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    faulthandler.register(signal.SIGUSR2, descriptor)
    os.environ.update(variables)
    sys.argv = argv
    sys.path += [each for each in variables.get("PYTHONPATH", "").split(os.pathsep) if each not in ("", *sys.path)]
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())  # as the interpreter does, and multiprocessing does not
        sys.exit(1)

"""What a node's launcher tells its ranks, and what they leave for it and for the ranks of a restart."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import threading
import time
from pathlib import Path

import psutil

from mmcompat.files import replacing

FOLDER_VARIABLE = "MMCOMPAT_JOB"
LAUNCHER_VARIABLE = "MMCOMPAT_LAUNCHER"  # its process id, for a rank that starts after it was killed
ELASTIC_VARIABLE = "MMCOMPAT_ELASTIC"  # set where the job goes on without a node that is stopped
STOPPED_STATUS = 128 + signal.SIGTERM


def is_ours() -> bool:
    """Whether `mmcompat train` or one of its kin is the launcher."""
    return bool(os.environ.get(FOLDER_VARIABLE))


def folder() -> Path | None:
    """It lasts as long as the launcher. torchrun's own has a folder for each attempt, and in that for each rank."""
    if is_ours():
        return Path(os.environ[FOLDER_VARIABLE])
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    return error_file.parents[2] if error_file.parent.parent.name.startswith("attempt_") else None


def restarts() -> int:
    """On this node. A change in the number of nodes is not counted."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def can_restart() -> bool:
    return int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) > 0


def note(event: str, text: str = "") -> None:
    """'name' of the job; 'training' from the first step; 'stopping' and 'saved' after SIGTERM;
    'mistake' where a restart cannot help."""
    where = folder()
    if where is not None and where.is_dir():
        with replacing(where / f"mmcompat-{event}") as partial:
            partial.write_text(text or event)


def noted(event: str) -> str:
    """Empty if it has not happened."""
    where = folder()
    with contextlib.suppress(OSError):
        return (where / f"mmcompat-{event}").read_text() if where else ""
    return ""


@functools.lru_cache(maxsize=None)
def end_with_launcher() -> None:
    """torchrun gives each rank a session of its own, so a launcher that is killed would leave them running."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        for process in (*psutil.Process().children(recursive=True), psutil.Process()):
            with contextlib.suppress(psutil.Error):
                process.kill()

    if "TORCHELASTIC_RUN_ID" in os.environ:
        parent = int(os.environ.pop(LAUNCHER_VARIABLE, 0) or os.getppid())
        threading.Thread(target=watch, args=(parent,), daemon=True).start()

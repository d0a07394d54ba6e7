"""What `mmcompat train` tells its ranks, and what they leave for it. Without it, all of this is empty."""

from __future__ import annotations

import os
import signal
from pathlib import Path

FOLDER_VARIABLE = "MMCOMPAT_JOB"
STOPPED_STATUS = 128 + signal.SIGTERM


def folder() -> Path | None:
    return Path(os.environ[FOLDER_VARIABLE]) if os.environ.get(FOLDER_VARIABLE) else None


def name() -> str:
    return Path(os.environ.get(FOLDER_VARIABLE, "")).name


def restarts() -> int:
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def note(event: str) -> None:
    """'started'; 'training' from the first step; 'stopping' and 'saved' after SIGTERM;
    'mistake' where a restart cannot help."""
    where = folder()
    if where is not None and where.is_dir():
        (where / event).touch()


def noted_at(event: str) -> float:
    """Zero if it has not happened."""
    where = folder()
    return (where / event).stat().st_mtime if where is not None and (where / event).exists() else 0

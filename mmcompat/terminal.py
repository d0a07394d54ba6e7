"""`mmcompat train` on a terminal. It shows our messages there, and keeps all that upstream prints in a file."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from rich.console import Console

VARIABLE = "MMCOMPAT_TERMINAL"
OUTPUT = "output.txt"
_kept: list[IO[str]] = []


@contextlib.contextmanager
def taken_over() -> Iterator[None]:
    """Around a rank's work. What ends it is printed afterwards, and so is seen."""
    if not os.environ.get(VARIABLE):
        yield
        return
    with tempfile.TemporaryFile("w+", 1, errors="backslashreplace") as file:
        _kept.append(file)
        try:
            with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
                yield
        finally:
            _kept.clear()


def is_taken() -> bool:
    return bool(_kept)


def descriptors() -> list[int]:
    return [file.fileno() for file in _kept]


def keep_output_in(work_dir: str) -> None:
    for file in _kept:
        file.seek(0)
        with contextlib.suppress(OSError), open(Path(work_dir, OUTPUT), "a+", errors="backslashreplace") as lasting:
            lasting.write(file.read())
            lasting.flush()
            os.dup2(lasting.fileno(), file.fileno())


@functools.lru_cache(maxsize=None)
def console() -> Console:
    from rich.console import Console

    return Console(file=sys.__stdout__, markup=False, emoji=False, highlight=False)


def show(text: str) -> None:
    if is_taken() and os.environ.get("RANK", "0") == "0":
        console().print(text, soft_wrap=True)

"""The error for a user's mistake."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import zlib
from pathlib import Path
from types import TracebackType
from typing import Any, Callable, Iterator

from mmcompat.text import printable

_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|CUDA out of memory|std::bad_alloc|Insufficient memory"
    r"|DataLoader worker .* is killed by signal: (Killed|Bus error)"
)


class UserError(Exception):
    """Something that the user has to fix. The message says what was found, what was expected and the fix.

    Uncaught, it is printed without a traceback, which is how mmdet's unedited tools end with the message alone.
    """

    def __init__(self, message: str) -> None:
        # A DataLoader raises its worker's error again with the traceback in front of the message.
        if message.startswith(f"Caught {type(self).__name__} "):
            message = message.rpartition(f"\n{type(self).__module__}.{type(self).__name__}: ")[2].rstrip() or message
        super().__init__(message)
        if not isinstance(sys.excepthook, _MessageOnly):  # only now, so that a sound job never has the hook
            sys.excepthook = _MessageOnly(sys.excepthook)


class _MessageOnly:
    def __init__(self, former: Callable[..., Any]) -> None:
        self._former = former

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not isinstance(error, UserError):
            self._former(kind, error, traceback)
        elif _first_on_this_node(message := f"mmcompat: error: {printable(str(error))}"):
            print(message, file=sys.stderr)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextlib.contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise UserError(
            f"The job ran out of memory ({cause}).\nUse a smaller batch or image size, or fewer ranks or loader "
            "workers on this node. `mmcompat rehearse` measures what a rank needs."
        ) from error


def _first_on_this_node(message: str) -> bool:
    """Whether no other rank of this torchrun has printed the message. They share a folder for each attempt."""
    error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if not error_file:
        return True
    try:
        (Path(error_file).parent.parent / f"mmcompat-{zlib.crc32(message.encode())}").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True

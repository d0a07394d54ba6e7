"""The error for a user's mistake."""

from __future__ import annotations

import functools
import os
import zlib
from pathlib import Path

from mmcompat.text import printable


class UserError(SystemExit, Exception):
    """Something that the user has to fix. The message says what was found, what was expected and the fix.

    `except Exception` catches it. Uncaught, it ends the process with status 1 and its message alone, because it
    is also a `SystemExit`: that is how mmdet's unedited tools stop without a traceback.
    """

    def __init__(self, message: str) -> None:
        # A DataLoader raises its worker's error again with the traceback in front of the message.
        if message.startswith(f"Caught {type(self).__name__} "):
            message = message.rpartition(f"\n{type(self).__module__}.{type(self).__name__}: ")[2].rstrip() or message
        super().__init__(message)

    @functools.cached_property
    def code(self) -> str | int:  # type: ignore[override]
        message = f"mmcompat: error: {printable(str(self))}"
        return message if _first_on_this_node(message) else 1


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

"""Writing a file so that it is whole or absent."""

from __future__ import annotations

import contextlib
import os
import uuid
from pathlib import Path
from typing import Iterator

PARTIAL = ".partial"


def _partial_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to. It takes the name `path` only once its content is on disk."""
    partial = _partial_beside(path)
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def replace_link(target: str, link: Path) -> None:
    partial = _partial_beside(link)
    os.symlink(target, partial)
    os.replace(partial, link)

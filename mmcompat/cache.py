"""Results kept between runs, in the user's cache folder. Losing the cache costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Iterable

from mmcompat.files import replacing

_KEPT_FOR = 30 * 24 * 3600


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def stamp(path: str) -> tuple[int, ...]:
    """Differs after any write, also one that keeps the size and restores the modification time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return (0,)
    return (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)


def stamps(paths: Iterable[str]) -> list[tuple[int, ...]]:
    return list(map(stamp, paths))


def own_code() -> list[str]:
    """The files of imported modules that no installer put there, such as a custom transform's and its helpers'."""
    files = {
        object.__getattribute__(m, "__dict__").get("__file__")
        for m in list(sys.modules.values())
        if issubclass(type(m), ModuleType)
    }
    installed = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)) + os.sep)
    return sorted(
        file
        for file in files
        if isinstance(file, str)
        and os.path.isabs(file)
        and not file.startswith(installed)
        and "-packages" not in file
        and file != getattr(sys.modules["__main__"], "__file__", None)
    )


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mmcompat", "results")


def read(name: str) -> Any:
    try:
        return json.loads((folder() / f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def read_all(prefix: str) -> dict[str, Any]:
    return {key: value for path in folder().glob(f"{prefix}*.json") for key, value in (read(path.stem) or {}).items()}


def write(name: str, content: Any) -> None:
    with contextlib.suppress(OSError):  # a read-only or full home folder
        folder().mkdir(parents=True, exist_ok=True)
        with replacing(folder() / f"{name}.json") as partial:
            partial.write_text(json.dumps(content))
        for path in folder().iterdir():
            if path.stat().st_mtime < time.time() - _KEPT_FOR:
                path.unlink()

"""A progress bar, on a terminal only."""

from __future__ import annotations

import sys
from typing import Iterable, TypeVar

Item = TypeVar("Item")


def tracked(title: str, items: Iterable[Item], total: int) -> Iterable[Item]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, title, total, console=Console(stderr=True), transient=True)

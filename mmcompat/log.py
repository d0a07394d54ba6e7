"""Messages to the user, in upstream's log where there is one."""

from __future__ import annotations

import logging
import os
import sys
from typing import Callable

from mmcompat import terminal
from mmcompat.text import printable

_said: set[str] = set()
_logger_finders: list[Callable[[], logging.Logger | None]] = []


def route_to(find_logger: Callable[[], logging.Logger | None]) -> None:
    """Name a way to the run's logger. It is asked at each message, since the logger appears late."""
    _logger_finders.append(find_logger)


def say(message: str, level: int = logging.INFO) -> None:
    """Log on rank 0."""
    line = f"mmcompat: {printable(message)}"
    terminal.show(printable(message))
    logger = next(filter(None, (find() for find in _logger_finders)), None)
    if logger is not None:
        logger.log(level, line)
    elif os.environ.get("RANK", "0") == "0":
        print(line, file=sys.stderr)


def say_once(message: str, level: int = logging.INFO) -> None:
    if message not in _said:
        _said.add(message)
        say(message, level)


def forget() -> None:
    """So that the next run says things once for itself."""
    _said.clear()

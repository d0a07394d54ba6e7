"""Values that hold for the length of a call."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any, Iterator, TypeVar

Value = TypeVar("Value")


@contextlib.contextmanager
def holding(variable: contextvars.ContextVar[Any], value: Value) -> Iterator[Value]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)

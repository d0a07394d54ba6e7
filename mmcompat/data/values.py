"""Numbers, flags and ids as exporters write them."""

from __future__ import annotations

import math
import reprlib
from typing import Any

_FLAGS = {"": 0, "0": 0, "false": 0, "no": 0, "none": 0, "unspecified": 0, "1": 1, "true": 1, "yes": 1}
_LARGEST = 1e15

brief = reprlib.repr  # bounded in length and depth


def number(value: Any) -> float | None:
    """A finite number, also from its text, or None."""
    try:
        converted = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return converted if math.isfinite(converted) and abs(converted) < _LARGEST else None


def numbers(values: Any) -> list[float] | None:
    if not isinstance(values, (list, tuple)):
        return None
    converted = [found for found in map(number, values) if found is not None]
    return converted if len(converted) == len(values) else None


def are_plain_numbers(values: Any) -> bool:
    """The quick test that clean files pass: a list of finite numbers that need no conversion."""
    try:
        return type(values) is list and -_LARGEST < sum(values) < _LARGEST
    except (TypeError, OverflowError):
        return False


def flag(value: Any) -> int | None:
    if value is None or isinstance(value, (int, float)):
        return int(bool(value))
    return _FLAGS.get(value.strip().lower()) if isinstance(value, str) else None


def id_key(value: Any) -> Any:
    """What 7, 7.0, '7' and '007' have in common, or None for what cannot be an id."""
    if isinstance(value, str):
        text = value.strip()
        return int(text) if text.isascii() and text.isdigit() and len(text) < 30 else text
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return value if type(value) is int else None


class Ids:
    """Finds a declared id from a reference that may have another type."""

    def __init__(self, declared: list[Any]) -> None:
        self.exact = set(declared)
        self._by_key: dict[Any, Any] = {}
        for value in declared:
            key = id_key(value)
            self._by_key[key] = None if key in self._by_key else value

    def find(self, reference: Any) -> Any:
        if type(reference) in (int, str) and reference in self.exact:
            return reference
        return self._by_key.get(id_key(reference))

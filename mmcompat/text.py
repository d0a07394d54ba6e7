"""Wording shared by all messages."""

from __future__ import annotations

import difflib
import re
from typing import Iterable

# Control characters except the line break, bidirectional overrides, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a user's file cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word, list(choices), 1, likeness)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_few(items: Iterable[object], limit: int = 5) -> str:
    listed = list(items)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(map(str, listed[:limit])) + rest

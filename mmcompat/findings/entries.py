"""Entries, gathered into one finding a code."""

from __future__ import annotations

import dataclasses
from typing import Iterable, Sequence

from mmcompat.findings.codes import CODES, Severity
from mmcompat.text import printable

_PLACES_SHOWN = 4
_LONGEST_LINE = 600


@dataclasses.dataclass(frozen=True)
class Entry:
    """One place where something was found, or a counted repair."""

    code: str
    file: str
    note: str = ""
    count: int = 1
    image: str | None = None  # the sample's image, where the fault is in a single sample
    box: tuple[float, ...] | None = None  # x, y, width, height
    outline: tuple[float, ...] | None = None
    override: Severity | None = None
    is_skipped: bool = False  # under on_bad_sample='skip'

    @property
    def severity(self) -> Severity:
        return CODES[self.code].severity if self.override is None else self.override

    def at(self, severity: Severity) -> Entry:
        return dataclasses.replace(self, override=severity)

    def skipped(self) -> Entry:
        return dataclasses.replace(self, override=Severity.WARNING, is_skipped=True)

    def __str__(self) -> str:
        return self.file + (f": {self.note}" if self.note else "") + (" (skipped)" if self.is_skipped else "")


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    count: int
    title: str
    fix: str
    places: Sequence[Entry]

    def __str__(self) -> str:
        lines = [f"{self.severity} [{self.code}] x{self.count:,}: {self.title}"]
        lines += [f"    {str(place)[:_LONGEST_LINE]}" for place in self.places[:_PLACES_SHOWN]]
        if len(self.places) > _PLACES_SHOWN:
            lines.append(f"    and {len(self.places) - _PLACES_SHOWN:,} more")
        if self.fix:
            lines.append(f"  Fix: {self.fix}")
        return "\n".join(printable(line).replace("\n", r"\n") for line in lines)


def group(entries: Iterable[Entry]) -> list[Finding]:
    """Worst first. An entry that several ranks or splits found counts once."""
    by_code: dict[str, list[Entry]] = {}
    for entry in sorted(dict.fromkeys(entries), key=lambda entry: -entry.severity):
        by_code.setdefault(entry.code, []).append(entry)
    return [
        Finding(code, places[0].severity.word, sum(place.count for place in places), *CODES[code][1:], places)
        for code, places in by_code.items()
    ]


def render(entries: Iterable[Entry]) -> str:
    return "\n".join(map(str, group(entries)))

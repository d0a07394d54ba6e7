"""The result of validation, as text and as JSON."""

from __future__ import annotations

import dataclasses
from typing import Any

from mmcompat.findings import Entry, Finding, Severity, group
from mmcompat.text import printable

FORMAT = 1
# Upper ends, in pixels, of the bins for the square root of a box's area. The last bin is open.
SIZE_BINS = (8, 16, 32, 64, 128, 256, 512)


@dataclasses.dataclass
class Summary:
    """One annotation source."""

    split: str
    source: str
    # Each step's name, images and instances: what is in the file, what each filter drops, and what is used.
    funnel: list[tuple[str, int, int]]
    class_counts: list[tuple[str, int]]
    size_counts: list[int]

    def __str__(self) -> str:
        if not self.funnel:
            return printable(
                f"{self.split}: {self.source}\n    not counted: the dataset's class does not list its instances"
            )
        rows = [f"    {step:38}{images:>10,}{instances:>12,}" for step, images, instances in self.funnel]
        return "\n".join(
            [printable(f"{self.split}: {self.source}"), f"    {'':38}{'images':>10}{'instances':>12}", *rows]
        )


@dataclasses.dataclass
class Report:
    entries: list[Entry] = dataclasses.field(default_factory=list)
    summaries: list[Summary] = dataclasses.field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return group(self.entries)

    @property
    def ok(self) -> bool:
        """Whether nothing would crash the run or teach it something wrong."""
        return all(entry.severity < Severity.ERROR for entry in self.entries)

    @property
    def verdict(self) -> str:
        severities = [finding.severity for finding in self.findings]
        counts = [
            f"{severities.count(word)} {word}{'s' * (severities.count(word) != 1)}" for word in ("error", "warning")
        ]
        return f"{'Fit to use' if self.ok else 'Not fit to use'}: {', '.join(counts)}."

    def __str__(self) -> str:
        return "\n".join(map(str, [*self.summaries, *reversed(self.findings), self.verdict]))

    def to_json(self) -> dict[str, Any]:
        findings = [dict(vars(finding), places=list(map(_place, finding.places))) for finding in self.findings]
        return dict(format=FORMAT, ok=self.ok, findings=findings, sources=list(map(vars, self.summaries)))

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Report:
        entries = []
        for finding in document["findings"]:
            for place in finding["places"]:
                box, outline = (place[key] and tuple(place[key]) for key in ("box", "outline"))
                where = (place["file"], place["note"], place["count"], place["image"], box, outline)
                entries.append(Entry(finding["code"], *where, Severity[place["severity"].upper()], place["is_skipped"]))
        return cls(entries, [Summary(**source) for source in document["sources"]])


def _place(entry: Entry) -> dict[str, Any]:
    fields = ("file", "note", "count", "image", "box", "outline", "is_skipped")
    return dict(severity=entry.severity.word, **{name: getattr(entry, name) for name in fields})

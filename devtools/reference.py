"""The tables in docs/ that come from the code. `python -m devtools.reference` rewrites them."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Iterable, Sequence

import mmcompat
from mmcompat.findings import CODES
from mmcompat.settings import Settings

DOCS = Path(__file__).parent.parent / "docs"
_START = "<!-- generated -->\n"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def _settings() -> str:
    rows = [
        (
            f"`{field.name}`",
            f"`{getattr(Settings(), field.name)!r}`".replace("()", "[]"),
            field.metadata["expected"],
            field.metadata["meaning"],
        )
        for field in dataclasses.fields(Settings)
    ]
    return _table(("Setting", "Default", "Takes", "Meaning"), rows)


def _findings() -> str:
    rows = [(f"`{name}`", code.severity.word, code.title, code.fix) for name, code in CODES.items()]
    return _table(("Code", "Severity", "Meaning", "Fix"), rows)


def _patches() -> str:
    rows = []
    for name in dict.fromkeys(patch.name for patch in mmcompat.patches()):
        declared = [patch for patch in mmcompat.patches() if patch.name == name]
        targets = sorted({f"`{patch.target}`" for patch in declared})
        versions = sorted({" and ".join(f"`{version}`" for version in patch.versions) or "any" for patch in declared})
        rows.append((f"`{name}`", declared[0].reason, "<br>".join(targets), "<br>".join(versions)))
    return _table(("Patch", "What it does", "Targets", "Versions"), rows)


def current_pages() -> dict[Path, str]:
    tables = {"settings.md": _settings(), "findings.md": _findings(), "patches.md": _patches()}
    pages = {DOCS / name: (DOCS / name).read_text("utf-8").partition(_START)[0] for name in tables}
    return {path: text + _START + tables[path.name] for path, text in pages.items()}


if __name__ == "__main__":
    for path, text in current_pages().items():
        path.write_text(text, "utf-8")

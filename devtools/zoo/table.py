"""The tables of docs/zoo.md, from the stored results."""

from __future__ import annotations

import json
import re
from pathlib import Path

from devtools.zoo import sisters, trial

RESULTS = Path("work_dirs/zoo").resolve()
_COLUMNS = {
    "mmdet": {"mmdet 2.27.0": 2, "mmdet 3.3.0": 3},
    "mmseg": {"mmsegmentation 0.30.0": 2, "mmsegmentation 1.2.2": 3},
    "mmrotate": {"mmrotate 0.3.4": 2},
    "mmyolo": {"mmyolo 0.6.0": 3},
    "mmpretrain": {"mmpretrain 1.2.0": 3},
    "mmpose": {"mmpose 1.3.2": 3},
    "mmocr": {"mmocr 1.0.1": 3},
}
_ONLY_COMPARED = " (only compared)"


def stored(path: Path) -> dict[str, str]:
    return json.loads(path.read_text()) if path.exists() else {}


def tables() -> str:
    totals, others = (
        ["| Library | Families | Work | Only agree | Tie | Largest difference |", "|---|---|---|---|---|---|"],
        [],
    )
    for library, title, line in ((name, *column) for name, columns in _COLUMNS.items() for column in columns.items()):
        results = _by_family(library, line)
        working = {family: result for family, result in results.items() if result.startswith(trial.WORKS)}
        ties = sum(result.startswith(trial.TIES) for result in results.values())
        figures = [
            float(each) for result in working.values() for each in re.findall(r"(?:losses|outputs) (\S+),", result)
        ]
        trained = [family for family, result in working.items() if _ONLY_COMPARED not in result]
        counts = f"{len(results)} | {len(trained)} | {len(working) - len(trained)} | {ties}"
        totals.append(f"| {title} | {counts} | {max(figures, default=0):.0e} |")
        others += [f"\n## {title}\n", f"Work: {', '.join(_marked(family, working[family]) for family in trained)}."]
        if compared := [_marked(family, result) for family, result in working.items() if family not in trained]:
            others.append(f"\nAgree, and were not trained: {', '.join(compared)}.")
        if waiting := [family for family, result in results.items() if result == "not run"]:
            others.append(f"\nNot run: {', '.join(waiting)}.")
        rows = [
            f"| {family} | {_one_line(result)} |"
            for family, result in results.items()
            if family not in working and result != "not run"
        ]
        others += ["", "| Family | Result |", "|---|---|", *rows] if rows else []
    return "\n".join(totals + others)


def _one_line(result: str) -> str:
    """Without this machine's paths, or addresses."""
    return re.sub(r"\S*/\S*/\S*", "…", result).replace("|", "/").replace("mmcompat: error: ", "")


def _marked(family: str, result: str) -> str:
    return family + "†" * ("from untuned" in result) + "‡" * ("given its picks" in result)


def _by_family(library: str, line: int) -> dict[str, str]:
    """A family's result is its worst config's."""
    suffix = "" if library == "mmdet" else f"-{library}"
    compared, trained = (stored(RESULTS / f"mmdet{line}-compiled{kind}{suffix}.json") for kind in ("-compared", ""))
    results = {name: result + _ONLY_COMPARED * result.startswith(trial.WORKS) for name, result in compared.items()}
    worst_last = sorted({**results, **trained}.items(), key=lambda pair: _badness(pair[1]))
    return dict(sorted({sisters.family_of(library, name): result for name, result in worst_last}.items()))


def _badness(result: str) -> tuple[bool, ...]:
    return not result.startswith((trial.WORKS, trial.TIES)), result.startswith(trial.TIES), _ONLY_COMPARED in result

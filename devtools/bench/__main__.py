"""Prints medians, with half the range as the spread. Run it when nothing else does."""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Callable, Iterable

from devtools.bench import data, ops, steps, table

PARTS: dict[str, Callable[[Path, int], Iterable[table.Row | str]]] = {
    "detectors": lambda folder, rounds: steps.measure(folder, "DetectoRS HTC R50", rounds),
    "solov2": lambda folder, rounds: steps.measure(folder, "SOLOv2 R50", rounds),
    "ops": lambda folder, rounds: ops.measure(rounds),
    "ranks": lambda folder, rounds: steps.scaling(folder, "SOLOv2 R50", rounds),
    "loading": data.loading,
    "checking": data.checking,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, metavar="PNG")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    print(table.HEADER)
    for part in args.only:
        with tempfile.TemporaryDirectory() as folder:
            for result in PARTS[part](Path(folder), args.rounds):
                rows += [] if isinstance(result, str) else [result]
                print(result, flush=True)
    if args.plot:
        table.plot([row for row in rows if "against" not in row.name], args.plot)


main()

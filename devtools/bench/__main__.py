"""Prints medians, with half the range as the spread. Run it when nothing else does."""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Callable, Iterable

from devtools.bench import accuracy, data, jobs, models, network, ops, ranks, rotated, starts, table
from mmcompat.distributed.averaging import WAYS
from mmcompat.distributed.threads import own_cores

PARTS: dict[str, Callable[[Path, table.Options], Iterable[table.Row | str]]] = {
    "models": lambda folder, options: models.measure(folder, options, jobs.MODELS),
    "others": lambda folder, options: models.measure(folder, options, jobs.OTHER_MODELS),
    "ops": lambda folder, options: ops.measure(options.rounds),
    "rotated": lambda folder, options: rotated.measure(options.rounds),
    "network": network.measure,
    "accuracy": accuracy.measure,
    "ranks": lambda folder, options: ranks.measure(folder),
    "loading": lambda folder, options: data.loading(folder, options.rounds),
    "scoring": lambda folder, options: data.scoring(folder, options.rounds),
    "starts": lambda folder, options: starts.measure(folder),
    "checking": lambda folder, options: data.checking(folder, options.rounds),
}
_TASKS = ["step", "inference", "network"]


def _size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", nargs="+", type=_size, default=[(512, 384), (1024, 768)], metavar="WxH")
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, own_cores()}))
    parser.add_argument("--models", default="", metavar="PATTERN")
    parser.add_argument("--links", default="", metavar="PATTERN", help="such as '500mbit exact'")
    parser.add_argument("--datasets", nargs="+", type=Path, default=[], metavar="FOLDER", help="to train and score on")
    parser.add_argument("--gradients", nargs="+", choices=WAYS, default=["exact"], help="for those runs")
    parser.add_argument("--init", default="", metavar="FLAGS", help="for their `mmcompat init`")
    parser.add_argument("--tasks", nargs="+", choices=[*_TASKS, "exported"], default=_TASKS)
    parser.add_argument("--bf16", action="store_true", help="time that too")
    parser.add_argument("--plain-ops", action="store_true", help="mmcompat gets no compiled ops, on a GPU either")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, options = [], table.Options(*(getattr(args, name) for name in table.Options._fields))
    print(table.HEADER)
    for part in args.only:
        with tempfile.TemporaryDirectory() as folder:
            for result in PARTS[part](Path(folder), options):
                rows += [] if isinstance(result, str) else [result]
                print(result, flush=True)
    if args.plot:
        table.plot([row for row in rows if "against" not in row.name], args.plot)


main()

"""Results are kept in work_dirs/zoo, so a second call goes on where the first stopped."""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import os
import re
import sys
import warnings
from pathlib import Path

from devtools import forked
from devtools.installed import ASIDE, LIBRARY, LINE
from devtools.zoo import families, shrinking, sisters, table, trial
from mmcompat.recipes.shapes import draw_dataset

_NOT_YET = "not run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the configs whose 'family/file' matches")
    parser.add_argument("--library", choices=list(sisters.LIBRARIES), help="a sister's families, not mmdet's")
    parser.add_argument("--again", choices=["failed", "all"], help="repeat configs that have a result")
    parser.add_argument("--jobs", type=int, default=1, help="configs at a time")
    parser.add_argument("--stock", action="store_true", help="without mmcompat")
    parser.add_argument("--compare-only", action="store_true", help="without the run on two ranks")
    parser.add_argument("--check", action="store_true", help="only `mmcompat check`, at each config's own size")
    parser.add_argument("--exports", nargs="+", type=Path, metavar="FOLDER", help="only `init` on these clean datasets")
    parser.add_argument("--table", action="store_true", help="print the tables of docs/zoo.md, and run nothing")
    args = parser.parse_args()
    if args.table:
        print(table.tables())
        return
    if args.exports:
        verdicts = {f"{each} {name}": trial.init(each, name) for each in args.exports for name in LIBRARY.presets}
        print(*(f"{name:60} {verdict}" for name, verdict in verdicts.items()), sep="\n")
        sys.exit(any(verdict.startswith("fails") for verdict in verdicts.values()))
    warnings.simplefilter("ignore")
    os.environ["MMCOMPAT_DISABLE"] = str(int(args.stock))  # for the ranks
    kind = "-stock" * args.stock + "-compared" * args.compare_only + "-checked" * args.check
    library = sisters.LIBRARIES.get(args.library) or LIBRARY
    aside = [str(ASIDE / name) for name in ("sisters", *["zoo"] * (args.library in (None, "mmocr")))]
    sys.path += aside
    os.environ["PYTHONPATH"] = os.pathsep.join([os.getcwd(), *aside])  # for the ranks' server
    if args.library:
        forked.PRELOADED += [f"{library.name}.{part}" for part in ("models", "datasets", "apis")]
        kind += f"-{library.name}"
    folder = table.RESULTS / (Path(sys.prefix).name + kind)
    store = folder.with_name(f"{folder.name}.json")
    results = table.stored(store)
    images, side = (96, 480) if args.check else (8, shrinking.SIDE)
    data = draw_dataset(folder / "data", train_images=images, val_images=3, side=side)

    def result_of(name: str) -> str:
        if args.check:
            return trial.check(name, data, folder / name[:-3])
        return trial.run(name, data, folder / name[:-3], args.stock, not args.compare_only, library=library)

    def is_due(name: str) -> bool:
        return (
            results.get(name, _NOT_YET) == _NOT_YET
            or args.again == "all"
            or (args.again == "failed" and not results[name].startswith((trial.WORKS, trial.TIES)))
        )

    every = sisters.configs(library) if args.library else families.configs()
    chosen = [name for name in every if re.search(args.pattern, name)]
    results = {name: result for name, result in results.items() if name in every}
    due = list(filter(is_due, chosen))
    results.update({name: _NOT_YET for name in every if args.library and name not in results})
    store.write_text(json.dumps(results, indent=1, sort_keys=True))
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        for name, result in zip(due, pool.map(result_of, due)):
            results[name] = result
            store.write_text(json.dumps(results, indent=1, sort_keys=True))
            print(f"{name:80} {result}", flush=True)
    working = sum(results[name].startswith(trial.WORKS) for name in chosen)
    print(f"{args.library or f'mmdet {LINE}.x'}: {working} of {len(chosen)} configs work")
    sys.exit(any(results[name].startswith("fails") for name in chosen))


if __name__ == "__main__":
    main()

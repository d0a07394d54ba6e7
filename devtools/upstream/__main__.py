"""Lists each test of an mmcv or mmdet checkout that passes in stock and fails with mmcompat.

Results are kept in work_dirs/upstream, so a second call repeats only the files that had such a test.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools.upstream.refusals import REFUSALS

_RESULTS = Path("work_dirs/upstream").resolve()


def outcomes(copy: Path, file: str, stock: bool) -> dict[str, str]:
    """By test: 'passed', 'skipped', or how it failed."""
    with tempfile.NamedTemporaryFile("r") as lines:
        command = [sys.executable, str(Path(__file__).with_name("session.py")), lines.name, str(int(stock)), file]
        subprocess.run(command, cwd=copy, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
        return dict(map(json.loads, lines))


def compare(copy: Path, file: str) -> dict[str, str]:
    """Stock runs only a file in which something fails with mmcompat."""
    ours = outcomes(copy, file, stock=False)
    if set(ours.values()) <= {"passed", "skipped"} and ours:
        return ours
    return {
        test: ours.get(test, ours.get(file, "the process ends")) if outcome == "passed" else "not in stock either"
        for test, outcome in outcomes(copy, file, stock=True).items()
    }


def run(checkout: Path, pattern: str, jobs: int) -> dict[str, str]:
    copy = _RESULTS / f"{Path(sys.prefix).name}-{checkout.resolve().name}"
    if not copy.exists():  # tests write beside themselves, and mmcv has to be the installed, compiled one
        shutil.copytree(
            checkout, copy, True, ignore=lambda folder, _: [".git", "mmcv"] if Path(folder) == checkout else []
        )
    store = copy.with_name(f"{copy.name}.json")
    results: dict[str, dict[str, str]] = json.loads(store.read_text()) if store.exists() else {}
    files = [str(path.relative_to(copy)) for path in sorted(copy.glob("tests/**/test_*.py"))]
    files = [file for file in files if re.search(pattern, file)]
    due = [file for file in files if file not in results or _regressions(results[file])]
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        for file, found in zip(due, pool.map(lambda file: compare(copy, file), due)):
            results[file] = found
            store.write_text(json.dumps(results, indent=1))
    return {test: outcome for file in files for test, outcome in results[file].items()}


def _regressions(results: dict[str, str]) -> dict[str, str]:
    return {test: how for test, how in results.items() if how not in ("passed", "skipped", "not in stock either")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the test files' paths")
    parser.add_argument("--jobs", type=int, default=1, help="files at a time")
    args, unexplained = parser.parse_args(), 0
    for checkout in args.checkouts:
        results = run(checkout, args.only, args.jobs)
        failing = _regressions(results)
        print(f"{checkout}: {sum(how == 'passed' for how in results.values())} pass, {len(failing)} pass only in stock")
        for test, how in failing.items():
            reason = next((reason for pattern, reason in REFUSALS.items() if re.search(pattern, test)), None)
            print(f"  {test}\n    {f'deliberate: {reason}' if reason else f'UNEXPLAINED: {how}'}", flush=True)
            unexplained += reason is None
    sys.exit(unexplained > 0)


main()

"""Leaves out one patch at a time, and expects a test that is marked with its name to fail."""

from __future__ import annotations

import argparse
import concurrent.futures
import os
import subprocess
import sys

import pytest

import mmcompat


def verdict(name: str) -> str:
    command = [sys.executable, "-m", "pytest", "-q", "-x", "--patch", name]
    status = subprocess.run(command, env=dict(os.environ, MMCOMPAT_WITHOUT=name), capture_output=True).returncode
    if status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return "NOTHING FAILS"
    return "a test fails" if status == pytest.ExitCode.TESTS_FAILED else "the tests do not import"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} The suite has to pass with all of them.")
    parser.add_argument("names", nargs="*", metavar="PATCH", help="default: all that this stack needs")
    parser.add_argument("--jobs", type=int, default=1, help="patches at a time")
    args = parser.parse_args()
    names = args.names or list(dict.fromkeys(patch.name for patch in mmcompat.patches() if patch.needed))
    unneeded = 0
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        for name, result in zip(names, pool.map(verdict, names)):
            print(f"{name:28} {result}", flush=True)
            unneeded += result.isupper()
    sys.exit(unneeded > 0)


if __name__ == "__main__":
    main()

"""`session.py RESULTS STOCK FILE` runs pytest, seeded and offline, and writes a JSON line for each outcome."""

from __future__ import annotations

import json
import os
import random
import signal
import socket
import sys
from typing import Any

_SECONDS_A_TEST = 600


class Plugin:
    def pytest_runtest_setup(self, item: Any) -> None:
        import numpy as np
        import torch

        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        signal.alarm(_SECONDS_A_TEST)
        _write(item.nodeid, "the process ends")  # until a later line says otherwise

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            cause = getattr(getattr(report.longrepr, "reprcrash", None), "message", str(report.longrepr))
            _write(report.nodeid, cause[:600] if report.failed else report.outcome)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            _write(report.nodeid, str(report.longrepr)[-600:] if report.failed else "skipped")


def _write(test: str, outcome: str) -> None:
    with open(sys.argv[1], "a") as file:
        print(json.dumps([test, outcome]), file=file)


def _stay_on_this_machine(event: str, arguments: tuple[Any, ...]) -> None:
    """Some of these tests download weights."""
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", socket.gethostname()):
        raise OSError("these tests run offline")


def _time_out(*_: object) -> None:
    raise TimeoutError(f"it takes over {_SECONDS_A_TEST} s")


def main() -> None:
    sys.path[0] = os.getcwd()  # the checkout's mmdet, beside which its tests look for configs
    os.environ.update(MMCOMPAT_DISABLE=sys.argv[2], OMP_NUM_THREADS="1", no_proxy="*")
    sys.addaudithook(_stay_on_this_machine)
    signal.signal(signal.SIGALRM, _time_out)
    __import__("mmcompat")
    import mmcv
    import pytest

    if os.path.isdir("mmdet"):  # past its check of mmcv's version, which is all that keeps stock from running
        real, mmcv.__version__ = mmcv.__version__, "1.6.0" if mmcv.__version__ < "2" else "2.1.0"
        __import__("mmdet")
        mmcv.__version__ = real
    pytest.main(["-q", "-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider", sys.argv[3]], [Plugin()])


if __name__ == "__main__":
    main()

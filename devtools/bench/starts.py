"""From launch to a command's first output, and to training's first step."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Iterator, Sequence

import psutil

from devtools.installed import LIBRARY, dialect, draft_over
from mmcompat.interfaces import Schedule
from mmcompat.recipes import editing
from mmcompat.recipes.shapes import draw_dataset


def measure(folder: Path) -> Iterator[str]:
    data, draft = draw_dataset(folder / "data", 96, 24, side=512), draft_over(LIBRARY.presets["solov2"])
    config = draft.settings
    dialect.point_at(config, data)
    editing.set_num_classes(config["model"], len(data.classes))
    editing.set_backbone_weights(config["model"], None)
    dialect.set_loaders(config, 2, 0)
    dialect.set_schedule(config, Schedule(12, warmup_iterations=50, evaluate_every=1, log_every=1))
    editing.scale_images([dialect.dataset_of(config, split) for split in ("train", "val", "test")], 0.5)
    path = draft.write(folder / "config.py")
    config["mmcompat_cfg"] = dict(validate=False)
    unchecked = draft.write(folder / "unchecked.py")
    for command in (["--help"], ["doctor"], ["check", path], ["init", folder / "data", "-o", folder / "new.py"]):
        (seconds,), _ = _until(command, folder / f"cache{command[0]}", ".", 1)
        yield f"`mmcompat {command[0]}`: {seconds:.2f} s to its first output"
    for name, file in (("cold", path), ("warm", path), ("warm and unchecked", unchecked)):
        seconds_to, peak = _until(["train", file, "--work-dir", folder / "run"], folder / "cache", " loss: ", 3)
        first, step = seconds_to[0], seconds_to[2] - seconds_to[1]
        yield f"`mmcompat train`, {name}: {first:.1f} s to the end of step 1, {step:.1f} s a step, {peak:.2f} GiB"


def _until(arguments: Sequence[Any], cache: Path, pattern: str, count: int) -> tuple[list[float], float]:
    """When the first lines that match came, and the most memory that its processes held together."""
    variables, started, times = dict(os.environ, XDG_CACHE_HOME=str(cache)), time.perf_counter(), []
    command = [sys.executable, "-u", "-W", "ignore", "-m", "mmcompat", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=variables) as run:
        watch = _Peak(psutil.Process(run.pid))
        for line in run.stdout or ():
            times += [time.perf_counter() - started] * bool(re.search(pattern, line))
            if len(times) == count:
                break
        for process in watch.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
    return times, watch.gibibytes


class _Peak:
    def __init__(self, root: psutil.Process) -> None:
        self._root, self.gibibytes = root, 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [*self._root.children(recursive=True), self._root]
        return []

    def _watch(self) -> None:
        while family := self.family():
            with contextlib.suppress(psutil.Error):
                self.gibibytes = max(self.gibibytes, sum(each.memory_full_info().pss for each in family) / 2**30)
            time.sleep(0.5)

"""The score that `init`'s recipe reaches on a dataset of yours, for each seed and each way of sending gradients."""

from __future__ import annotations

import itertools
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Iterator

from devtools.bench.table import Options
from devtools.installed import dialect

_SCORES = r"(?:segm|bbox)_mAP_copypaste: (\S+) (\S+)"


def measure(folder: Path, options: Options) -> Iterator[str]:
    for number, dataset in enumerate(options.datasets):
        config = folder / f"recipe{number}.py"
        _command("init", dataset, "-o", config, *options.init.split())
        for seed, way in itertools.product(range(options.rounds), options.gradients):
            flags = ["--nproc", 2, "--work-dir", folder / f"{number}-{way}-{seed}", *dialect.seed_flags(seed)]
            changed = config.with_name(f"{config.stem}_{way.replace('-', '_')}.py")
            changed.write_text(f"{config.read_text()}\nmmcompat_cfg = dict(gradients={way!r})\n")
            started = time.monotonic()
            ap, ap50 = re.findall(_SCORES, _command("train", changed, *flags))[-1]
            minutes = (time.monotonic() - started) / 60
            yield f"{dataset.name}, {way}, seed {seed}: AP {ap} and AP50 {ap50} at the end, after {minutes:.1f} minutes"


def _command(*arguments: Any) -> str:
    command = [sys.executable, "-m", "mmcompat", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout

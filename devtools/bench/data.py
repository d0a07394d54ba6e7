"""Loading clean data, and checking a file of COCO's size."""

from __future__ import annotations

import contextlib
import io
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator

import mmcompat
from devtools.bench.table import Row, alternately
from devtools.installed import LIBRARY, dialect, draft_over
from mmcompat.data.building import JobData
from mmcompat.recipes import editing
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.validation.job import validate_run

# ru_maxrss would count the parent's peak too.
_PEAK = "print(int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]) / 2**20)"


def loading(folder: Path, rounds: int) -> Iterator[Row | str]:
    draft = draft_over(LIBRARY.presets["detectors"])
    data = draw_dataset(folder, 100, 20, side=512)
    dialect.point_at(draft.settings, data)
    editing.set_num_classes(draft.settings["model"], len(data.classes))
    config = LIBRARY.engine.config_class()(draft.settings)
    plans = LIBRARY.splits(config)

    def under(switch: Callable[[], None]) -> float:
        switch()
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            for _ in plans[0].build():
                pass
        return time.perf_counter() - started

    under(mmcompat.apply)  # warms up, and imports mmdet, which stock cannot with mmcv 2.2
    stock, ours = zip(*[(under(mmcompat.undo), under(mmcompat.apply)) for _ in range(2 * rounds)])
    yield Row("Building and loading 100 images with masks and maps", stock, ours)
    with contextlib.redirect_stderr(io.StringIO()):
        (warm,) = alternately(rounds, lambda: validate_run(LIBRARY, config, plans[:2], JobData()))
    (importing,) = alternately(
        1, lambda: subprocess.run([sys.executable, "-c", "import mmdet.apis"], capture_output=True)
    )
    yield f"Warm validation: {max(warm):.3f} s, {max(warm) / importing[0]:.1%} of importing mmdet alone"


def checking(folder: Path, rounds: int) -> Iterator[Row]:
    for images in (11_800, 118_000):
        path = folder / "large.json"
        _write_like_coco(path, images)
        programs = (
            f"from pycocotools.coco import COCO; COCO({str(path)!r})",
            f"import mmcompat; assert mmcompat.check_annotation_file({str(path)!r}).ok",
        )
        runs = [_in_a_process(program) for _ in range(rounds) for program in programs]
        (stock, stock_peaks), (ours, our_peaks) = zip(*runs[::2]), zip(*runs[1::2])
        name = f"Checking {images:,} images' annotations, against loading them"
        yield Row(name, stock, ours, (max(stock_peaks), max(our_peaks)))


def _in_a_process(code: str) -> tuple[float, float]:
    started = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", f"{code}\n{_PEAK}"], capture_output=True, text=True, check=True
    ).stdout
    return time.perf_counter() - started, float(output.split()[-1])


def _write_like_coco(path: Path, images: int) -> None:
    """7.3 annotations an image, of 26 points each."""
    chance, outlines = random.Random(0), []
    for _ in range(500):
        points = [round(chance.uniform(100, 300), 2) for _ in range(52)]
        xs, ys = points[::2], points[1::2]
        box = [min(xs), min(ys), round(max(xs) - min(xs), 2), round(max(ys) - min(ys), 2)]
        outlines.append(json.dumps(dict(segmentation=[points], area=9000.5, iscrowd=0, bbox=box))[:-1])
    listed: Any = [dict(id=n, file_name=f"{n:012}.jpg", width=640, height=480) for n in range(images)]
    with open(path, "w") as file:
        file.write(
            json.dumps(dict(info={}, images=listed, categories=[dict(id=n, name=f"c{n}") for n in range(80)]))[:-1]
        )
        for n in range(images * 860 // 118):
            ids = f'"id": {n + 1}, "image_id": {chance.randrange(images)}, "category_id": {n % 80}'
            file.write(f"""{", " if n else ', "annotations": ['}{chance.choice(outlines)}, {ids}}}""")
        file.write("]}")

"""Loading clean data, and scoring and checking a file of COCO's size."""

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
from devtools.bench import jobs
from devtools.bench.table import Row, alternately
from devtools.installed import LIBRARY, dialect
from mmcompat.data.loading.order import reseed
from mmcompat.interfaces import SplitPlan
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.scoring import curves

# ru_maxrss would count the parent's peak too.
_PEAK = "print(int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]) / 2**20)"


_LOADED = {
    "DetectoRS HTC R50": "masks and maps",
    "Mask R-CNN R50": "masks",
    "YOLOX-s": "Mosaic",
    "RetinaNet R50": "boxes",
}


def loading(folder: Path, rounds: int) -> Iterator[Row]:
    data = draw_dataset(folder, 48, 2, side=640)
    for title, what in _LOADED.items():
        config = jobs.config_of(title) or {}
        dialect.point_at(config, data)
        plan = LIBRARY.splits(LIBRARY.engine.config_class()(config))[0]
        _load(plan, mmcompat.apply)  # warms up, and imports mmdet, which stock cannot with mmcv 2.2
        stock, ours = zip(*[(_load(plan, mmcompat.undo), _load(plan, mmcompat.apply)) for _ in range(rounds)])
        yield Row(f"Loading 48 images for {title}: {what}", stock, ours)


def _load(plan: SplitPlan, switch: Callable[[], None]) -> float:
    switch()
    reseed(0)
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = plan.build()
        for index in range(len(dataset)):
            dataset[index]
    return time.perf_counter() - started


def scoring(folder: Path, rounds: int) -> Iterator[Row]:
    """pycocotools takes a minute, so it runs once."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    _write_like_coco(folder / "val.json", 5000)
    chance = random.Random(0)
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(str(folder / "val.json"))
        near = chance.choices(labels.dataset["annotations"], k=490_000)
        found = labels.loadRes(
            [
                dict(
                    image_id=each["image_id"],
                    category_id=chance.choice([each["category_id"], chance.randrange(80)]),
                    bbox=[side + chance.uniform(-30, 30) for side in each["bbox"]],
                    score=chance.random(),
                )
                for each in near
            ]
        )
        (ours,) = alternately(rounds, lambda: curves(COCOeval(labels, found, "bbox")))
        theirs, started = COCOeval(labels, found, "bbox"), time.perf_counter()
        theirs.evaluate()
        theirs.accumulate()
        stock = time.perf_counter() - started
    precision = (curves(COCOeval(labels, found, "bbox")) or {})["precision"]
    assert abs(precision - theirs.eval["precision"]).max() < 1e-12
    yield Row("Scoring 490,000 boxes on 5,000 images", [stock], ours)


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

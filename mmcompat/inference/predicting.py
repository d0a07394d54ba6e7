"""A model's detections on many images, as pictures and one COCO annotation file."""

from __future__ import annotations

import concurrent.futures
import json
import multiprocessing
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from PIL import Image

from mmcompat.data.formats.by_image import encoded
from mmcompat.data.image_files import decode
from mmcompat.data.paths import IMAGE_SUFFIXES
from mmcompat.errors import UserError
from mmcompat.files import replacing
from mmcompat.interfaces import Detection
from mmcompat.pictures import drawn_on
from mmcompat.text import first_few

FILE = "predictions.json"


class Result(NamedTuple):
    name: str
    size: tuple[int, int] = (0, 0)
    annotations: Sequence[dict[str, Any]] = ()
    fault: str = ""


class Predictor(NamedTuple):
    detect: Callable[[str], list[Detection]]
    classes: Sequence[str]
    out: Path
    lowest_score: float

    def __call__(self, name: str, path: Path) -> Result:
        try:
            pixels = decode(path.read_bytes(), 1)  # in colour and upright, as the model gets it
        except Exception as error:  # OpenCV raises its own kind for an empty file
            return Result(name, fault=getattr(error, "strerror", None) or "it is empty or too large")
        if pixels is None:
            return Result(name, fault="it is cut short, or not an image")
        found = [_annotation(each) for each in self.detect(str(path)) if each.score >= self.lowest_score]
        picture, target = Image.fromarray(pixels[..., ::-1]), picture_path(self.out, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        drawn_on(picture, found, dict(enumerate(self.classes, 1))).save(target, quality=90, compress_level=1)
        return Result(name, picture.size, found)


def picture_path(out: Path, name: str) -> Path:
    return out / (name if name.lower().endswith(IMAGE_SUFFIXES) else f"{name}.jpg")


def require_room(out: Path, images: Mapping[str, Path]) -> None:
    """Only an earlier prediction's pictures may be replaced."""
    taken, sources = (
        [p for name in images if (p := picture_path(out, name)).exists()],
        set(map(Path.resolve, images.values())),
    )
    if taken and (not (out / FILE).exists() or sources.intersection(map(Path.resolve, taken))):
        raise UserError(f"The pictures would overwrite {first_few(taken, 3)}. Give --out another folder.")


def _annotation(found: Detection) -> dict[str, Any]:
    left, top, right, bottom = found.box
    row = dict(category_id=found.label + 1, score=found.score, bbox=[left, top, right - left, bottom - top], iscrowd=0)
    if found.mask is None:
        return dict(row, area=(right - left) * (bottom - top), segmentation=[])
    return dict(row, area=int(np.count_nonzero(found.mask)), segmentation=encoded(found.mask)[1])


def results(predictor: Predictor, images: Mapping[str, Path], workers: int, threads: int) -> Iterator[Result]:
    """In order. Forked workers share the model, so torch must not have started threads of its own yet."""
    if workers == 1:
        torch.set_num_threads(threads)
        yield from (predictor(name, path) for name, path in images.items())
        return
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(workers, context, _start, (predictor, threads)) as pool:
        try:
            yield from pool.map(_predict, images, images.values())
        except concurrent.futures.BrokenExecutor as error:
            raise UserError("A worker was killed, which usually means a lack of memory. Lower --nproc.") from error


_in_this_worker: list[Predictor] = []


def _start(predictor: Predictor, threads: int) -> None:
    torch.set_num_threads(threads)
    _in_this_worker.append(predictor)


def _predict(name: str, path: Path) -> Result:
    return _in_this_worker[0](name, path)


def write(path: Path, classes: Sequence[str], found: Iterable[Result]) -> tuple[int, list[Result]]:
    """As they come. The number of annotations, and the files that could not be read."""
    images: list[dict[str, Any]] = []
    count, faulty = 0, []
    with replacing(path) as partial, open(partial, "w") as file:
        file.write('{"annotations": [')
        for result in found:
            if result.fault:
                faulty.append(result)
                continue
            images.append(dict(id=len(images) + 1, file_name=result.name, width=result.size[0], height=result.size[1]))
            for row in result.annotations:
                count += 1
                file.write("," * (count > 1) + "\n" + json.dumps(dict(id=count, image_id=len(images), **row)))
        categories = [dict(id=id, name=name) for id, name in enumerate(classes, 1)]
        file.write("],\n" + json.dumps(dict(info={}, licenses=[], images=images, categories=categories))[1:])
    return count, faulty

"""A drawn dataset of circles, squares and triangles, in COCO's format."""

from __future__ import annotations

import json
import math
import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from mmcompat.interfaces import Data, Split

_CORNERS = {"circle": 24, "square": 4, "triangle": 3}


def draw_dataset(folder: Path, train_images: int, val_images: int, side: int = 128) -> Data:
    """Images, instance polygons, and semantic maps with 0 for the background. The same files every time."""
    train, val = (_draw_split(folder, *split, side) for split in (("train", train_images), ("val", val_images)))
    return Data(tuple(_CORNERS), train, val, val)


def _draw_split(folder: Path, name: str, count: int, side: int) -> Split:
    split = Split(*(str(folder / part) for part in (f"{name}.json", name, f"{name}_maps")))
    for subfolder in (name, f"{name}_maps"):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    chance = random.Random(name)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, count + 1):
        picture = Image.new("RGB", (side, side), tuple(chance.randrange(90) for _ in "rgb"))
        labels = Image.new("L", picture.size)
        for column, row in chance.sample([(0, 0), (0, 1), (1, 0), (1, 1)], chance.randint(2, 4)):
            category = len(annotations) % len(_CORNERS) + 1
            outline, area = _outline(list(_CORNERS.values())[category - 1], column, row, side / 2, chance)
            ImageDraw.Draw(picture).polygon(outline, fill=tuple(chance.randrange(120, 256) for _ in "rgb"))
            ImageDraw.Draw(labels).polygon(outline, fill=category)
            xs, ys = outline[::2], outline[1::2]
            box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
            ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=category)
            annotations.append(dict(ids, iscrowd=0, bbox=box, area=area, segmentation=[outline]))
        picture.save(folder / name / f"{image_id}.jpg", quality=95)
        labels.save(folder / f"{name}_maps" / f"{image_id}.png")
        # `segm_file` is for Cityscapes' dataset class.
        images.append(
            dict(id=image_id, file_name=f"{image_id}.jpg", width=side, height=side, segm_file=f"{image_id}.png")
        )
    categories = [dict(id=number, name=shape) for number, shape in enumerate(_CORNERS, 1)]
    coco = dict(info={}, images=images, annotations=annotations, categories=categories)
    Path(split.annotations).write_text(json.dumps(coco))
    return split


def _outline(corners: int, column: int, row: int, cell: float, chance: random.Random) -> tuple[list[float], float]:
    radius, turn = chance.uniform(0.28, 0.48) * cell, chance.uniform(0, math.tau)
    x, y = (place * cell + chance.uniform(radius, cell - radius) for place in (column, row))
    angles = [turn + math.tau * corner / corners for corner in range(corners)]
    outline = [round(v, 1) for angle in angles for v in (x + radius * math.cos(angle), y + radius * math.sin(angle))]
    return outline, corners * radius**2 * math.sin(math.tau / corners) / 2

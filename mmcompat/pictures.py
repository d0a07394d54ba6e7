"""Predictions drawn on their images."""

from __future__ import annotations

import colorsys
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from mmcompat.interfaces import Split

_TILE, _COLUMNS, _ROWS = 256, 4, 2
_LOWEST_SCORE = 0.3


def prediction_sheet(split: Split, results: Path) -> Image.Image:
    """The split's first images, with the masks of a COCO-format result file."""
    coco, found = (json.loads(path.read_bytes()) for path in (Path(split.annotations), results))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    sheet = Image.new("RGB", (_TILE * _COLUMNS, _TILE * _ROWS), "white")
    for place, image in enumerate(coco["images"][: _COLUMNS * _ROWS]):
        tile = Image.open(Path(split.images, image["file_name"])).convert("L").convert("RGB").resize((_TILE, _TILE))
        for instance in sorted(found, key=lambda instance: instance["score"]):
            if instance["image_id"] == image["id"] and instance["score"] >= _LOWEST_SCORE:
                mask = Image.fromarray(rle.decode(instance["segmentation"]) * np.uint8(170)).resize(tile.size)
                hue = list(names).index(instance["category_id"]) / len(names)
                tile.paste(tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 1)), mask=mask)
                label = f"{names[instance['category_id']]} {instance['score']:.2f}"
                ImageDraw.Draw(tile).text((mask.getbbox() or (0, 0))[:2], label, stroke_width=2, stroke_fill="black")
        sheet.paste(tile.crop((1, 1, _TILE, _TILE)), (place % _COLUMNS * _TILE, place // _COLUMNS * _TILE))
    return sheet

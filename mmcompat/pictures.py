"""Labels and predictions drawn on their images."""

from __future__ import annotations

import base64
import colorsys
import io
import json
from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pycocotools import mask as rle

from mmcompat.interfaces import Split
from mmcompat.text import printable
from mmcompat.versions import satisfied

LOWEST_SCORE = 0.3
_TILE, _COLUMNS, _ROWS = 256, 4, 2
_GOLDEN = 0.618  # of the colour wheel from class to class, which keeps any number of them apart


def drawn_on(
    image: Image.Image, annotations: Iterable[Mapping[str, Any]], names: Mapping[Any, str], side: int | None = None
) -> Image.Image:
    """Annotations in COCO's shape. `side` is the result's longer one."""
    scale = side / max(image.size) if side else 1
    canvas = image.convert("RGB").resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    draw, stroke = ImageDraw.Draw(canvas), max(1, max(canvas.size) // 600)
    font = ImageFont.load_default(11 * stroke) if satisfied("pillow>=10.1") else ImageFont.load_default()
    hues = {id: place * _GOLDEN % 1 for place, id in enumerate(names)}
    shown = [each for each in annotations if each.get("score", 1) >= LOWEST_SCORE and each["category_id"] in names]
    for each in sorted(shown, key=lambda each: each.get("score", 1)):
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hues[each["category_id"]], 0.8, 1))
        if each.get("segmentation"):
            canvas.paste(colour, mask=Image.fromarray(_pixels(each["segmentation"], image) * 110).resize(canvas.size))
        left, top, width, height = (float(value) * scale for value in each["bbox"])
        draw.rectangle((left, top, left + max(width, 0), top + max(height, 0)), outline=colour, width=stroke)
        name = printable(str(names[each["category_id"]])).encode("latin-1", "replace").decode("latin-1")  # the font's
        label = f"{name} {each['score']:.2f}" if "score" in each else name
        draw.text((max(left, 0) + 2, max(top, 0) + 1), label, font=font, stroke_width=stroke, stroke_fill="black")
    return canvas


def _pixels(mask: Any, image: Image.Image) -> np.ndarray:
    if isinstance(mask, list):
        return np.asarray(rle.decode(rle.merge(rle.frPyObjects(mask, image.height, image.width))))
    return np.asarray(rle.decode(rle.frPyObjects(mask, *mask["size"]) if isinstance(mask["counts"], list) else mask))


def data_uri(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def prediction_sheet(split: Split, results: Path) -> Image.Image:
    """The split's first images, with the objects of a COCO-format result file."""
    coco, found = (json.loads(path.read_bytes()) for path in (Path(split.annotations), results))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    sheet = Image.new("RGB", (_TILE * _COLUMNS, _TILE * _ROWS), "white")
    for place, image in enumerate(coco["images"][: _COLUMNS * _ROWS]):
        grey, own = (
            Image.open(Path(split.images, image["file_name"])).convert("L"),
            [each for each in found if each["image_id"] == image["id"]],
        )
        sheet.paste(drawn_on(grey, own, names, _TILE - 1), (place % _COLUMNS * _TILE, place // _COLUMNS * _TILE))
    return sheet

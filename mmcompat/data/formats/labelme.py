"""LabelMe's JSON files, one for each image."""

from __future__ import annotations

import base64
import io
import math
from pathlib import Path, PureWindowsPath
from typing import Any, Iterator

import numpy as np
from PIL import Image

from mmcompat.data.formats.by_image import Collector, encoded, files_in, folder_of_images, images_by_stem
from mmcompat.data.image_files import displayed_size
from mmcompat.data.json_file import load_json
from mmcompat.data.paths import loosely
from mmcompat.data.segmentations import polygon_box
from mmcompat.data.table import Row, Table
from mmcompat.data.values import brief
from mmcompat.findings import Entry

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_CLASSES = ("__ignore__", "_background_")
_CORNERS_OF_A_CIRCLE = 48


def detect(folder: Path) -> Iterator[Path]:
    for path in filter(Path.is_file, files_in(folder, [".json"])[:5]):
        with open(path, "rb") as file:
            if b'"shapes"' in file.read(2**16).replace(b"\0", b""):
                yield folder
                return


def read(path: str, image_folder: str | None = None) -> Table:
    documents = {}
    for file in files_in(Path(path), [".json"]):
        content = load_json(str(file))
        if isinstance(content, dict) and isinstance(content.get("shapes"), list):
            documents[file] = {key: value for key, value in content.items() if key != "imageData"}
    named = {file: PureWindowsPath(str(content.get("imagePath") or file.name)) for file, content in documents.items()}
    folder = Path(image_folder or folder_of_images(Path(path), [each.stem for each in (*named, *named.values())]))
    images, collector = images_by_stem(folder), Collector(path, folder)
    kinds = {each.get("shape_type") for c in documents.values() for each in c["shapes"] if isinstance(each, dict)}
    has_masks = bool(kinds - {"rectangle", *_WITHOUT_AREA})
    for file, content in documents.items():
        # Files that were renamed in pairs still have the old name inside.
        found = images.get(loosely(file.stem)) or images.get(loosely(named[file].stem)) or []
        name = named[file].name if named[file].name in found or not found else found[0]
        stated = content.get("imageWidth"), content.get("imageHeight")
        size = stated if all(stated) else displayed_size(str(folder / name)) or (1, 1)
        collector.add_image(name, size)
        try:
            for label, shapes in _objects(content["shapes"], collector, file):
                _add(collector, label, shapes, has_masks, int(size[0] or 0), int(size[1] or 0))
        except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
            collector.entries.append(Entry("annotation-entry", str(file), f"a shape cannot be read: {error!r}"[:200]))
    return collector.table()


def _objects(shapes: list[Row], collector: Collector, file: Path) -> Iterator[tuple[str, list[Row]]]:
    """Shapes of one label and group are one object."""
    groups: dict[tuple[str, object], list[Row]] = {}
    for place, shape in enumerate(shapes):
        label, group = str(shape["label"]).strip(), shape.get("group_id")
        if shape["label"] is None or not label:
            collector.entries.append(Entry("annotation-entry", str(file), f"shape {place + 1} has no label"))
        elif shape.get("shape_type") in _WITHOUT_AREA or label in _NO_CLASSES:
            collector.entries.append(Entry("shapes-left-out", str(file), f"{shape.get('shape_type')} {brief(label)}"))
        else:
            groups.setdefault((label, place if group is None else f"group {group}"), []).append(shape)
    return ((label, members) for (label, _), members in groups.items())


def _add(collector: Collector, label: str, shapes: list[Row], has_masks: bool, width: int, height: int) -> None:
    outlines = [_outline(shape) for shape in shapes if shape.get("shape_type") != "mask"]
    if len(outlines) == len(shapes):
        collector.add_object(label, polygon_box(outlines), outlines if has_masks else None)
        return
    from pycocotools import mask as rle

    canvas = Image.new("1", (width, height))
    for shape in (each for each in shapes if each.get("shape_type") == "mask"):
        patch = (
            Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L").point(lambda value: 255 * bool(value))
        )
        canvas.paste(1, (int(shape["points"][0][0]), int(shape["points"][0][1])), patch)
    drawn: Any = rle.decode(rle.frPyObjects(outlines, height, width)).any(2) if outlines else False
    collector.add_object(label, *encoded(np.asarray(canvas) | drawn))


def _outline(shape: Row) -> list[float]:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if shape.get("shape_type") == "rectangle":
        (left, *_, right), (top, *_, bottom) = map(sorted, zip(*points))
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    elif shape.get("shape_type") == "circle":
        (x, y), radius = points[0], math.dist(*points)
        angles = [2 * math.pi * corner / _CORNERS_OF_A_CIRCLE for corner in range(_CORNERS_OF_A_CIRCLE)]
        points = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]
    return [value for point in points for value in point]

"""What the formats with one file for each image have in common."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Iterable, Sequence

from mmcompat.data.paths import IMAGE_SUFFIXES, loosely
from mmcompat.data.repairs import from_content
from mmcompat.data.segmentations import polygon_box
from mmcompat.data.table import Row, Table, Unreadable
from mmcompat.findings import Entry

LARGEST_FILE = 256 * 2**20
_SPLIT = re.compile(r"(?i)(train|val|test|dev)\w*")
_IMAGES = re.compile(r"(?i)(jpeg|png)?(images?|imgs?)|photos|pictures")


def files_in(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """Without the hidden ones that macOS adds."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else ()
    return [folder / name for name in names if name.lower().endswith(tuple(suffixes)) and name[0] != "."]


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {LARGEST_FILE // 2**20} MiB")
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", None) or error
        raise Unreadable.because(Entry("annotations-unreadable", str(path), str(cause))) from error


def is_split(folder: Path) -> bool:
    return bool(_SPLIT.fullmatch(folder.name))


def folder_of_images(labels: Path, stems: Iterable[str], may_be_itself: bool = True) -> Path:
    """The labels' own folder, or the one beside it with most of their images. Both may have a folder for the split."""
    top, split = (labels.parent, labels.name) if is_split(labels) else (labels, "")
    beside = [each for each in sorted(top.parent.glob("*")) if _IMAGES.fullmatch(each.name)] if top.name else []
    candidates = [labels] * may_be_itself + [each / below for below in (split, "") for each in beside] + [top.parent]
    wanted = set(map(loosely, stems))
    return max(candidates, key=lambda folder: len(wanted.intersection(images_by_stem(folder))))


def images_by_stem(folder: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in files_in(folder, IMAGE_SUFFIXES):
        found.setdefault(loosely(path.stem), []).append(path.name)
    return found


class Collector:
    """Content in COCO's shape, image by image."""

    def __init__(self, source: str, image_folder: Path, classes: Sequence[str] = ()) -> None:
        self._source, self._image_folder = source, str(image_folder)
        self.entries: list[Entry] = []
        self._categories = [dict(id=id, name=name) for id, name in enumerate(classes, 1)]
        self._ids = {name: id for id, name in enumerate(classes, 1)}
        self._images: list[Row] = []
        self._rows: list[Row] = []

    def add_image(self, name: str, size: Sequence[Any] | None) -> None:
        width, height = size or (None, None)
        self._images.append(dict(id=len(self._images) + 1, file_name=name, width=width, height=height))

    def add_object(self, name: str, box: Sequence[float] | None, mask: Any = None) -> None:
        """To the last image. The mask is polygons or RLE."""
        if name not in self._ids:
            self._ids[name] = len(self._categories) + 1
            self._categories.append(dict(id=self._ids[name], name=name))
        box = list(box or polygon_box(mask))
        row = dict(id=len(self._rows) + 1, image_id=len(self._images), category_id=self._ids[name], iscrowd=0, bbox=box)
        self._rows.append(dict(row, segmentation=mask) if mask else dict(row, area=box[2] * box[3]))

    def table(self) -> Table:
        content = dict(info={}, images=self._images, annotations=self._rows, categories=self._categories)
        table = from_content(self._source, content, self._image_folder)
        table.repairs.clear()  # the format has no such fields to lack
        table.entries += self.entries
        table.image_folder = self._image_folder
        return table


def encoded(mask: Any) -> tuple[list[float], dict[str, Any]]:
    """The box and RLE of a boolean array."""
    import numpy as np
    from pycocotools import mask as rle

    runs = rle.encode(np.asfortranarray(mask, np.uint8))
    return rle.toBbox(runs).tolist(), dict(size=list(runs["size"]), counts=runs["counts"].decode())

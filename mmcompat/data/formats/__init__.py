"""Annotation formats. Each is a module with `detect` and `read`, and is listed in FORMATS."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, Protocol

from mmcompat.data.formats import coco, labelme, png_masks, voc, yolo
from mmcompat.data.table import Table


class Format(Protocol):
    def detect(self, folder: Path) -> Iterable[Path]:
        """The files in `folder`, or that folder itself, that may each hold one split's annotations."""

    def read(self, path: str, image_folder: str | None = None) -> Table:
        """Raises `OtherFormat` where a detected path turns out to be something else."""


# Of a dataset that is there in several, the first is used.
FORMATS: tuple[Format, ...] = (coco, labelme, yolo, voc, png_masks)


def format_of(path: Path) -> Format:
    """COCO's unless another claims the path, so that its reader says what is wrong with an unknown file."""
    folder = path if path.is_dir() else path.parent
    return next((each for each in FORMATS if folder.is_dir() and path in each.detect(folder)), coco)

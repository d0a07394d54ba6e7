"""The images that a command line names."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator, Sequence

from mmcompat.data.paths import IMAGE_SUFFIXES
from mmcompat.errors import UserError
from mmcompat.text import first_few


def named_images(given: Sequence[Path], out: Path) -> dict[str, Path]:
    """By their paths from the folder that holds them all. `out` is not searched."""
    if absent := [path for path in given if not path.exists()]:
        raise UserError(f"There is no file or folder {first_few(absent)}.")
    places = [Path(os.path.abspath(path)) for path in given]
    root = os.path.commonpath([place if place.is_dir() else place.parent for place in places])
    files = [file for place in places for file in (_images_in(place, out.resolve()) if place.is_dir() else [place])]
    if not files:
        raise UserError(f"There are no images in {first_few(given)}. These count: {', '.join(IMAGE_SUFFIXES)}.")
    return {os.path.relpath(file, root): file for file in files}


def _images_in(folder: Path, out: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != out)
        yield from (Path(parent, n) for n in sorted(files) if n.lower().endswith(IMAGE_SUFFIXES) and n[0] != ".")

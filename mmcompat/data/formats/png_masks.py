"""A PNG for each image, in which each object has a value or a colour of its own."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from PIL import Image

from mmcompat.data.formats.by_image import (
    Collector,
    encoded,
    files_in,
    folder_of_images,
    images_by_stem,
    is_split,
    text_of,
)
from mmcompat.data.image_files import displayed_size
from mmcompat.data.paths import loosely
from mmcompat.data.table import Table, Unreadable
from mmcompat.findings import Entry

_FOLDER = re.compile(r"(?i).*(masks?|instances?)|SegmentationObject|labels?|annotations?")
_ENDING = re.compile(r"(?i)[-_.](masks?|instances?|labels?|seg|gt)$|\.(jpe?g|png)$")
_ONLY_CLASS = "object"
_MOST_OBJECTS = 5000
_VOC_VOID = (224, 224, 192)


def detect(folder: Path) -> Iterator[Path]:
    if _FOLDER.fullmatch((folder.parent if is_split(folder) else folder).name) and files_in(folder, [".png"]):
        yield folder


def read(path: str, image_folder: str | None = None) -> Table:
    files = files_in(Path(path), [".png"])
    stems = {file: [loosely(stem) for stem in (file.stem, _ENDING.sub("", file.stem))] for file in files}
    folder = Path(image_folder or folder_of_images(Path(path), sum(stems.values(), []), may_be_itself=False))
    classes, class_maps = _class_colours(Path(path).parent), Path(path).with_name("SegmentationClass")
    images, collector = images_by_stem(folder), Collector(path, folder, list(classes.values()))
    merged = []  # files whose one value is in several places
    most_values = 0
    for file in files:
        name = next((images[stem][0] for stem in stems[file] if stem in images), f"{stems[file][1]}.jpg")
        values, of_classes = _values(file), _values(class_maps / file.name, True) if class_maps.is_dir() else None
        collector.add_image(name, displayed_size(str(folder / name)) or values.shape[::-1])
        found = [value for value in np.unique(values).tolist() if value]
        if len(found) > _MOST_OBJECTS or (of_classes is not None and of_classes.shape != values.shape):
            raise _unreadable(file, f"it has over {_MOST_OBJECTS:,} values, or another size than its map of classes")
        most_values = max(most_values, len(found))
        merged += [file] * (len(found) == 1 and _count_of_parts(values) > 1)
        for mask in (values == value for value in found):
            label = _ONLY_CLASS if of_classes is None else _class_of(of_classes[mask], classes)
            collector.add_object(label, *encoded(mask))
    if most_values == 1 and len(merged) > len(files) / 5:
        raise _unreadable(merged[0], "its objects all have one value, so it is a semantic map and not one of instances")
    return collector.table()


def _values(file: Path, as_colours: bool = False) -> np.ndarray:
    """A colour is one number, with black as 0. So is Pascal VOC's outline around objects."""
    try:
        with Image.open(file) as image:
            if image.mode in ("1", "L", "I", "I;16") and not as_colours:
                return np.asarray(image)
            colours = np.asarray(image.convert("RGBA"), np.int32)
            packed = _packed(*np.moveaxis(colours[..., :3], 2, 0)) * (colours[..., 3] > 0)
            values = np.asarray(image) if image.mode == "P" and not as_colours else packed
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise _unreadable(file, str(error)) from error
    return values * (packed != _packed(*_VOC_VOID))


def _packed(red: Any, green: Any, blue: Any) -> Any:
    return red << 16 | green << 8 | blue


def _class_colours(folder: Path) -> dict[int, str]:
    """CVAT's list has lines such as `car:128,0,0::`. LabelMe's has names, in the order of Pascal VOC's palette."""
    path, plain = folder / "labelmap.txt", folder / "class_names.txt"
    if plain.is_file() and not path.is_file():
        names = map(str.strip, text_of(plain).splitlines())
        return {_voc_colour(label): name for label, name in enumerate(names) if label and name}
    rows = re.findall(r"(?m)^([^#].*?):(\d+),(\d+),(\d+):", text_of(path)) if path.is_file() else []
    return {_packed(*map(int, colour)): name for name, *colour in rows if any(map(int, colour))}


def _voc_colour(label: int) -> int:
    """Its bits are dealt to red, green and blue in turn, from each one's highest."""
    return _packed(*(sum((label >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8)) for channel in range(3)))


def _class_of(colours: np.ndarray, classes: dict[int, str]) -> str:
    found, counts = np.unique(colours, return_counts=True)
    colour = int(found[counts.argmax()])
    return classes.get(colour, f"#{colour:06x}")


def _count_of_parts(values: np.ndarray) -> int:
    import cv2

    return int(cv2.connectedComponents((values != 0).astype(np.uint8))[0]) - 1


def _unreadable(file: Path, cause: str) -> Unreadable:
    return Unreadable.because(Entry("annotations-unreadable", str(file), cause))

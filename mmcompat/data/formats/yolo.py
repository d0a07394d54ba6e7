"""YOLO's text files: a line for each object, with a class number and a box or polygon in shares of the image."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path, PureWindowsPath
from typing import Any, Iterator, NamedTuple

import yaml

from mmcompat.data.formats.by_image import Collector, files_in, folder_of_images, images_by_stem, is_split, text_of
from mmcompat.data.image_files import displayed_size
from mmcompat.data.paths import loosely
from mmcompat.data.table import Table, Unreadable
from mmcompat.data.values import brief, numbers
from mmcompat.findings import Entry

_LINE = re.compile(rb"\W*\d+(\.0*)?([ \t,;]+-?[\d.,]+(e[-+]?\d+)?){4}", re.IGNORECASE)
_NAME_LISTS = re.compile(r"(?i)classes\.txt|.*\.names|_darknet\.labels")
_OTHER_TEXTS = re.compile(r"(?i)classes|readme.*|labels|(autosplit_)?(train|val|valid|test)")
_HOLDS_LABELS = re.compile(r"(?i)labels?|images?|annotations?|obj_\w+_data")
_FURTHEST_OUTSIDE = 2  # image sides. Beyond that the numbers are pixels.
_HIGHEST_YAML = 2  # folders above the export, as in Ultralytics' `datasets/NAME`


class _Classes(NamedTuple):
    names: dict[int, str]  # empty where the export names none
    has_keypoints: bool = False


def detect(folder: Path) -> Iterator[Path]:
    for path in [each for each in _label_files(folder) if each.is_file() and each.stat().st_size][:20]:
        with open(path, "rb") as file:
            if _LINE.match(file.read(200).replace(b"\0", b"")):
                yield folder
                return


def read(path: str, image_folder: str | None = None) -> Table:
    labels, classes = Path(path), _classes_near(Path(path))
    files = {loosely(file.stem): file for file in _label_files(labels)}
    folder = Path(image_folder or folder_of_images(labels, files))
    images, collector = images_by_stem(folder), Collector(path, folder, list(dict.fromkeys(classes.names.values())))
    # An image without a file has no objects, unless its folder holds the other splits' images too.
    stems = files if is_split(labels) and not is_split(folder) else {*files, *images}
    for stem in sorted(stems):
        lines = text_of(files[stem]).splitlines() if stem in files else []
        for name in images.get(stem) or [f"{files[stem].stem}.jpg"]:
            size = displayed_size(str(folder / name)) or (1, 1)  # checking the file then says what is wrong
            collector.add_image(name, size)
            for place, line in enumerate(lines, 1):
                if line.strip() and (fault := _add_line(collector, line, classes, *size)):
                    collector.entries.append(Entry("annotation-entry", f"{files[stem]}:{place}", fault))
    return collector.table()


def _label_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder, [".txt"]) if not _OTHER_TEXTS.fullmatch(path.stem)]


def _add_line(collector: Collector, line: str, classes: _Classes, width: int, height: int) -> str | None:
    """What is wrong with it, if anything."""
    has_decimal_commas = "." not in line and re.search(r"\d\s+\d", line)
    label, *values = numbers(re.split(r"[\s,]+", (line.replace(",", ".") if has_decimal_commas else line).strip())) or [
        -1
    ]
    is_box = len(values) in (4, 5) or (classes.has_keypoints and len(values) > 4)  # a fifth is a score or a track
    values = values[:4] if is_box else values
    if label < 0 or label != int(label) or not (is_box or (len(values) >= 6 and len(values) % 2 == 0)):
        return f"{brief(line)} is not a class number with a box or a polygon"
    if classes.names and label not in classes.names:
        return f"class {label:g} is not among the {len(classes.names)} that the export names, which count from 0"
    if max(map(abs, values)) > _FURTHEST_OUTSIDE:
        return f"{brief(line)} is not in shares of the image, from 0 to 1"
    name = classes.names.get(int(label), f"{label:g}")
    if not name.strip():
        return f"class {label:g} has a blank name in the export's list"
    pixels = [round(value * (height if place % 2 else width), 3) for place, value in enumerate(values)]
    if is_box:
        collector.add_object(name, [pixels[0] - pixels[2] / 2, pixels[1] - pixels[3] / 2, *pixels[2:]])
    else:
        collector.add_object(name, None, [pixels])
    return None


def _classes_near(folder: Path) -> _Classes:
    """The nearest list up to the export's top folder, or else one above it that names that folder."""
    lists = {path: _in_yaml(path) for path in files_in(folder, [".yaml", ".yml"])}
    for path in (each for each in files_in(folder, [""]) if _NAME_LISTS.fullmatch(each.name)):
        lists[path] = _Classes(dict(enumerate(name.strip() for name in text_of(path).rstrip().splitlines())))
    if (found := _agreed(lists)).names:
        return found
    if _is_inner(folder.name):
        return _classes_near(folder.parent)
    return _agreed({path: _in_yaml(path) for path in _yamls_that_name(folder)})


def _is_inner(name: str) -> bool:
    """Whether a folder of this name lies below an export's top."""
    return is_split(Path(name)) or bool(_HOLDS_LABELS.fullmatch(name))


def _agreed(lists: dict[Path, _Classes]) -> _Classes:
    found = {path: each for path, each in lists.items() if each.names}
    for path, each in found.items():
        if each.names != next(iter(found.values())).names:
            note = f"it and {next(iter(found)).name} list other classes. Remove the one that is out of date"
            raise Unreadable.because(Entry("annotations-unreadable", str(path), note))
    return next(iter(found.values()), _Classes({}))


def _yamls_that_name(top: Path) -> Iterator[Path]:
    """Files above an export may be about anything. Their paths may be another machine's, so the last name decides."""
    for above in list(top.parents)[:_HIGHEST_YAML]:
        with contextlib.suppress(OSError):
            for path in files_in(above, [".yaml", ".yml"]):
                with contextlib.suppress(Unreadable):
                    content = _loaded(path)
                    parts = PureWindowsPath(*(str(content.get(key, "")) for key in ("path", "train"))).parts
                    if [name for name in parts if not _is_inner(Path(name).stem)][-1:] == [top.name]:
                        yield path


def _loaded(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(text_of(path), yaml.BaseLoader)  # which leaves a class named `no` or `1` as text
    except (yaml.YAMLError, RecursionError) as error:
        raise Unreadable.because(Entry("annotations-unreadable", str(path), f"it is not YAML: {error}")) from error
    return content if isinstance(content, dict) else {}


def _in_yaml(path: Path) -> _Classes:
    content = _loaded(path)
    names = content.get("names")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else ()))
    if (names and not pairs) or not all(str(label).isdecimal() and isinstance(name, str) for label, name in pairs):
        note = "`names` is not a list of names, or a mapping from numbers to names"
        raise Unreadable.because(Entry("annotations-unreadable", str(path), note))
    return _Classes(dict(sorted((int(label), name) for label, name in pairs)), bool(pairs) and "kpt_shape" in content)

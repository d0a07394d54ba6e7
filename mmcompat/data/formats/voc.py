"""Reading Pascal VOC files. What has one right reading is repaired in memory."""

from __future__ import annotations

import collections
import os
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Iterator, Sequence

from mmcompat.data.classes import misspelling_of, name_key
from mmcompat.data.formats.by_image import files_in, folder_of_images
from mmcompat.data.image_files import displayed_size
from mmcompat.data.paths import IMAGE_SUFFIXES, Folder
from mmcompat.data.table import Fault, OtherFormat, Table, Unreadable
from mmcompat.data.values import flag, number
from mmcompat.findings import Entry

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
LARGEST_FILE = 64 * 2**20


def detect(folder: Path) -> Iterator[Path]:
    return iter([folder] if files_in(folder, [".xml"]) else [])


def read(path: str, image_folder: str | None = None) -> Table:
    documents = files_in(Path(path), [".xml"])
    if _parse(str(documents[0])).getroot().tag != "annotation":
        raise OtherFormat.because(Entry("annotations-unreadable", str(documents[0]), "it is not Pascal VOC's XML"))
    folder = image_folder or str(folder_of_images(Path(path), [document.stem for document in documents]))
    reader = VocReader(path, (), folder, path)
    for document in documents:
        reader.parse(str(document))
    table = reader.finish()
    table.image_folder = folder
    return table


class VocReader:
    """Hands mmdet repaired XML. While `table` is set, it also records there what it read."""

    def __init__(self, source: str, classes: Sequence[str], image_folder: str, xml_folder: str) -> None:
        self.classes = [str(name) for name in classes]
        self.images, self.documents = Folder(image_folder), Folder(xml_folder)
        keys = collections.Counter(map(name_key, classes))
        self._by_key = {name_key(name): name for name in self.classes if keys[name_key(name)] == 1}
        categories = [dict(id=name, name=name) for name in self.classes]
        self.table: Table | None = Table(source, dict(images=[], annotations=[], categories=categories))
        self.table.category_ids, self.table.names_in_file = list(self.classes), list(self.classes)
        self._recorded: set[str] = set()

    def image_ids(self, split_file: str) -> list[str]:
        """The split's list, which may have blank lines, Windows paths or whole file names."""
        try:
            with open(split_file, encoding="utf-8-sig") as file:
                lines = file.read().splitlines()
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise Unreadable.because(Entry("annotations-unreadable", split_file, cause or "")) from error
        ids = []
        for line in filter(None, map(str.strip, lines)):
            stem, suffix = os.path.splitext(line)
            stems = [line, stem] if suffix.lower() in (*IMAGE_SUFFIXES, ".xml") else [line]
            found = next(filter(None, (self.documents.find(f"{stem}.xml") for stem in stems)), None)
            ids.append(found[: -len(".xml")] if found else line)
            if self.table is not None and ids[-1] != line:
                self.table.repaired("paths")
        return ids

    def image_name(self, image_id: str) -> str:
        return self.images.find_with_suffix(image_id, IMAGE_SUFFIXES) or f"{image_id}.jpg"

    def parse(self, path: str) -> ET.ElementTree[ET.Element]:
        image_id = os.path.splitext(os.path.relpath(path, self.documents.root))[0]
        is_new = self.table is not None and image_id not in self._recorded
        table = self.table if self.table and is_new else Table(path, dict(images=[], annotations=[], categories=[]))
        if is_new:
            self._recorded.add(image_id)
        tree = _parse(path)
        self._read_size(table, tree.getroot(), image_id)
        for element in tree.getroot().findall("object"):
            self._read_object(table, element, image_id)
        return tree

    def finish(self) -> Table:
        table, self.table, self._recorded = self.table, None, set()
        assert table is not None
        used = dict.fromkeys(row["category_id"] for row in table.instances)
        others = [name for name in used if name not in self.classes and name is not None]
        table.content["categories"] += [dict(id=name, name=name) for name in others]
        for name in self.classes:
            nearest = None if name in used else misspelling_of(name, others)
            if nearest:
                table.file_entry("class-unknown", f"the config has {name!r}; did you mean the files' {nearest!r}?")
        if others and self.classes and not used.keys() & set(self.classes):
            table.file_entry("class-unknown", f"the config has {self.classes[:5]}; the files have {others[:20]}")
        return table

    def _read_size(self, table: Table, root: ET.Element, image_id: str) -> None:
        name = self.image_name(image_id)
        table.repaired("paths", count=int(name != f"{image_id}.jpg"))
        size = tuple(int(number(root.findtext(f"size/{side}")) or 0) for side in ("width", "height"))
        if min(size) < 1:
            size = displayed_size(os.path.join(self.images.root, name)) or (1, 1)
            table.repaired("fields-filled", "image sizes")
        for side, value in zip(("width", "height"), size):
            _child(_child(root, "size"), side).text = str(value)
        table.content["images"].append(dict(id=image_id, file_name=name, width=size[0], height=size[1]))

    def _read_object(self, table: Table, element: ET.Element, image_id: str) -> None:
        written = element.findtext("name") or ""
        name = written if written in self.classes else self._by_key.get(name_key(written), written.strip())
        table.repaired("class-names", f"{written!r} as {name!r}", int(name != written and name in self.classes))
        _child(element, "name").text = name
        difficult = flag(element.findtext("difficult"))
        rows = table.content["annotations"]
        row = dict(id=len(rows) + 1, image_id=image_id, category_id=name or None, iscrowd=0, ignore=difficult or 0)
        rows.append(row)

        texts = [element.findtext(f"bndbox/{corner}") for corner in _CORNERS]
        corners = [value for value in map(number, texts) if value is not None]
        if not name or difficult is None:
            table.faults.append(Fault("annotation-entry", row, "an object needs a name, and a `difficult` of 0 or 1"))
        elif len(corners) < 4:
            table.faults.append(Fault("box-invalid", row, f"bndbox is {texts}"))
        else:
            (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
            table.repaired("box-inverted", count=int(corners != [left, top, right, bottom]))
            corners = [left, top, right, bottom]
            row.update(bbox=[left, top, right - left, bottom - top], area=(right - left) * (bottom - top))
        # A faulty object stays as an ignored one, so that its image reaches the filters as usual.
        _child(element, "difficult").text = str(difficult if "bbox" in row else 1)
        for corner, value in zip(_CORNERS, corners if "bbox" in row else [1] * 4):
            _child(_child(element, "bndbox"), corner).text = str(value)


def _parse(path: str) -> ET.ElementTree[ET.Element]:
    try:
        if os.path.getsize(path) > LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {LARGEST_FILE // 2**20} MiB")
        return ET.parse(path)
    except (OSError, ValueError, LookupError, ET.ParseError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise Unreadable.because(Entry("annotations-unreadable", path, cause)) from error


def _child(parent: ET.Element, tag: str) -> ET.Element:
    found = parent.find(tag)
    return ET.SubElement(parent, tag) if found is None else found

"""One annotation source, in COCO's shape whatever its format."""

from __future__ import annotations

import collections
import dataclasses
import functools
from typing import Any

from mmcompat.data.values import Ids
from mmcompat.errors import UserError
from mmcompat.findings import Entry, render

Row = Any  # a dict from the user's file


class Unreadable(UserError):
    """Nothing can be built on this file."""

    entries: tuple[Entry, ...] = ()

    @classmethod
    def because(cls, *entries: Entry) -> Unreadable:
        error = cls(f"the data cannot be used.\n{render(entries)}")
        error.entries = entries
        return error


class OtherFormat(Unreadable):
    """The file is sound, and something else."""


@dataclasses.dataclass
class Fault:
    """Something wrong with one annotation. It matters only if its image and class are used."""

    code: str
    annotation: Row
    note: str


@dataclasses.dataclass
class Table:
    source: str
    # `images`, `annotations` and `categories`. For panoptic data, an annotation holds an image's segments.
    content: dict[str, Any]
    panoptic: bool = False
    image_folder: str | None = None  # where its reader had to find that
    entries: list[Entry] = dataclasses.field(default_factory=list)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    repairs: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    # Set when classes are chosen: the category of each label, and the names as the file listed them.
    category_ids: list[Any] = dataclasses.field(default_factory=list)
    names_in_file: list[str] = dataclasses.field(default_factory=list)
    names_by_id: list[str] = dataclasses.field(default_factory=list)

    @property
    def images(self) -> list[Row]:
        return list(self.content["images"])

    @property
    def categories(self) -> list[Row]:
        return list(self.content["categories"])

    @property
    def instances(self) -> list[Row]:
        rows: list[Row] = self.content["annotations"]
        return [segment for row in rows for segment in row["segments_info"]] if self.panoptic else rows

    @functools.cached_property
    def declared_categories(self) -> Ids:
        return Ids([category["id"] for category in self.categories])

    def file_entry(self, code: str, note: str) -> None:
        self.entries.append(Entry(code, self.source, note))

    def repaired(self, code: str, what: str = "", count: int = 1) -> None:
        if count:
            self.repairs[code, what] += count

    def whole_file_entries(self) -> list[Entry]:
        notes = [Entry(code, self.source, what, count) for (code, what), count in self.repairs.items()]
        return [*self.entries, *notes]

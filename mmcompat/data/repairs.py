"""From content in COCO's shape, whatever it was read from, to a Table. What has one right reading is repaired."""

from __future__ import annotations

import os
from typing import Any

from mmcompat.data.annotation_repairs import read_instances, read_panoptic
from mmcompat.data.image_files import displayed_size
from mmcompat.data.paths import Folder
from mmcompat.data.table import Row, Table
from mmcompat.data.values import brief, id_key, number


def from_content(source: str, content: Any, image_folder: str | None = None) -> Table:
    table = Table(source, content)
    if not isinstance(content.get("info"), dict):
        content["info"] = {}
        table.repaired("fields-filled", "info")
    _read_categories(table)
    _read_images(table, None if image_folder is None else Folder(image_folder))
    table.panoptic = any(isinstance(row, dict) and "segments_info" in row for row in content["annotations"][:1])
    (read_panoptic if table.panoptic else read_instances)(table)
    return table


def match_to_disk(table: Table, image_folder: str) -> None:
    """For a table that was read before its images' folder was known."""
    _read_images(table, Folder(image_folder))


def _settle_id_types(table: Table, rows: list[Row]) -> None:
    """Ids stay as the user wrote them, unless their types are mixed, which pycocotools misreads."""
    if {type(row["id"]) for row in rows} not in ({int}, {str}, set()):
        keys = [id_key(row["id"]) for row in rows]
        all_whole = all(type(key) is int for key in keys)
        for row, key in zip(rows, keys):
            row["id"] = key if all_whole else str(key)
        table.repaired("field-types", "ids", len(rows))


def _read_categories(table: Table) -> None:
    usable = []
    for row in table.categories:
        if isinstance(row, dict) and id_key(row.get("id")) is not None and isinstance(row.get("name"), (str, int)):
            row["name"] = str(row["name"])
            usable.append(row)
        else:
            table.file_entry("category-entry", brief(row))
    _settle_id_types(table, usable)
    by_id: dict[Any, Row] = {}
    for row in usable:
        first = by_id.setdefault(row["id"], row)
        if first["name"] != row["name"]:
            table.file_entry("category-entry", f"{first['name']!r} and {row['name']!r} share the id {row['id']!r}")
        elif first is not row:
            table.repaired("entries-repeated", "categories")
    table.content["categories"] = list(by_id.values())
    table.names_in_file = [row["name"] for row in by_id.values()]
    table.names_by_id = [by_id[key]["name"] for key in sorted(by_id)]


def _read_images(table: Table, folder: Folder | None) -> None:
    usable = []
    for place, row in enumerate(table.images, 1):
        if isinstance(row, dict) and "id" not in row and not table.content["annotations"]:
            row["id"] = f"image {place}"  # nothing refers to it
            table.repaired("fields-filled", "image id")
        if isinstance(row, dict) and "file_name" not in row and isinstance(row.get("coco_url"), str):
            row["file_name"] = "/".join(row["coco_url"].split("/")[-2:])  # LVIS
        if isinstance(row, dict) and id_key(row.get("id")) is not None and isinstance(row.get("file_name"), str):
            usable.append(row)
        else:
            table.file_entry("image-entry", brief(row))
    _settle_id_types(table, usable)
    _match_file_names(table, usable, folder)
    by_id: dict[Any, Row] = {}
    for row in usable:
        first = by_id.setdefault(row["id"], row)
        if first is row:
            _read_size(table, row, folder)
        elif first["file_name"] == row["file_name"]:
            table.repaired("entries-repeated", "images")
        else:
            table.file_entry("image-id-repeated", f"{first['file_name']} and {row['file_name']} have id {row['id']!r}")
    table.content["images"] = list(by_id.values())


def _match_file_names(table: Table, rows: list[Row], folder: Folder | None) -> None:
    written_as: dict[str, str] = {}
    for row in rows:
        name = row["file_name"]
        with_slashes = name.replace("\\", "/")
        found = (folder and folder.find(name)) or with_slashes
        other = written_as.setdefault(found, with_slashes)
        if other != with_slashes:
            table.file_entry("image-entry", f"{other} and {with_slashes} both lead to the file {found}")
        if found != name:
            row["file_name"] = found
            table.repaired("paths")


def _read_size(table: Table, row: Row, folder: Folder | None) -> None:
    width, height = row.get("width"), row.get("height")
    if type(width) is int and type(height) is int and 0 < width < 2**31 and 0 < height < 2**31:
        return
    size = tuple(int(side) for side in map(number, (width, height)) if side and 1 <= side < 2**31)
    if len(size) == 2:
        table.repaired("field-types", "image sizes")
    else:
        # Without the folder, zero stands for unknown.
        size = (folder and displayed_size(os.path.join(folder.root, row["file_name"]))) or (0, 0)
        table.repaired("fields-filled", "image sizes", int(size[0] > 0))
        if folder and not size[0]:
            table.file_entry("image-entry", f"{row['file_name']} has no width and height, and cannot be opened")
    row["width"], row["height"] = size

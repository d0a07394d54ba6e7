"""The `annotations` of a COCO file. The loop runs a million times, so clean rows leave it by quick tests."""

from __future__ import annotations

from typing import Any

from mmcompat.data import segmentations
from mmcompat.data.table import Fault, Row, Table
from mmcompat.data.values import Ids, are_plain_numbers, brief, flag, id_key, number, numbers
from mmcompat.findings import Entry, Severity

_FEW_WITHOUT_IMAGE = 0.1


def read_instances(table: Table) -> None:
    rows = table.content["annotations"] = _of_listed_images(table, table.content["annotations"])
    _read_fields(table, rows)
    ids = [row.get("id") for row in rows]
    # pycocotools takes a match to id 0 for no match, and keeps one annotation of each id.
    usable = {value for value in ids if type(value) is int and 0 < value < 2**53}
    if len(usable) < len(rows):
        table.repaired("annotation-ids", count=len(rows) - len(usable))
        for new_id, row in enumerate(rows, 1):
            row["id"] = new_id


def read_panoptic(table: Table) -> None:
    """Leaves one annotation for each image, in the images' order, which mmdet 2.x assumes."""
    by_image: dict[Any, Row] = {}
    for row in _of_listed_images(table, table.content["annotations"]):
        segments = row.get("segments_info")
        if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
            table.file_entry("annotation-entry", f"image {row['image_id']!r} has no list of `segments_info`")
        elif by_image.setdefault(row["image_id"], row) is not row:
            table.file_entry("annotation-entry", f"image {row['image_id']!r} has two panoptic annotations")
    rows = table.content["annotations"] = []
    for image in table.images:
        row = by_image.get(image["id"], dict(image_id=image["id"], segments_info=[]))
        name = row.get("file_name")
        row["file_name"] = name.replace("\\", "/") if isinstance(name, str) else ""
        _read_segment_ids(table, row, image)
        _read_fields(table, row["segments_info"])
        rows.append(row)
    for category in table.categories:
        is_thing = flag(category.get("isthing", "absent"))
        if is_thing is None:
            table.file_entry("category-entry", f"{category['name']!r} has no `isthing`")
        category["isthing"] = is_thing or 0


def _read_segment_ids(table: Table, row: Row, image: Row) -> None:
    """A segment's id is its colour in the PNG, so it is never numbered anew."""
    seen = set()
    for segment in row["segments_info"]:
        key = id_key(segment.get("id"))
        if type(key) is not int or key in seen:
            note = f"{image['file_name']}: the segment id {brief(segment.get('id'))} is repeated or no integer"
            table.file_entry("panoptic-ids", note)
            key = -1
        seen.add(key)
        segment.update(id=key, image_id=image["id"])


def _of_listed_images(table: Table, rows: list[Any]) -> list[Row]:
    images = Ids([image["id"] for image in table.images])
    kept, orphans = [], []
    for row in rows:
        if type(row) is not dict:
            table.file_entry("annotation-entry", brief(row))
            continue
        reference = row.get("image_id")
        found = images.find(reference)
        if found is None:
            note = f"annotation {brief(row.get('id'))} has image_id {brief(reference)}"
            orphans.append(Entry("image-unknown", table.source, note))
            continue
        if found is not reference:
            row["image_id"] = found
            table.repaired("id-types", "image_id")
        kept.append(row)
    are_many = len(orphans) > max(1, _FEW_WITHOUT_IMAGE * len(rows))
    table.entries += [orphan.at(Severity.ERROR) for orphan in orphans] if are_many else orphans
    return kept


def _read_fields(table: Table, rows: list[Row]) -> None:
    categories = table.declared_categories
    for row in rows:
        reference = row.get("category_id")
        found = categories.find(reference)
        if found is None:
            row["category_id"] = None
            table.faults.append(Fault("category-undeclared", row, f"category_id is {brief(reference)}"))
        elif found is not reference:
            row["category_id"] = found
            table.repaired("id-types", "category_id")

        segmentation = row.get("segmentation")
        if segmentation is not None and not segmentations.is_clean(segmentation):
            _read_segmentation(table, row)
        box = row.get("bbox")
        if not are_plain_numbers(box) or len(box) != 4:
            _read_box(table, row)
        area = row.get("area")
        if type(area) not in (int, float) or not 0 < area < 1e15:
            _read_area(table, row)
        if type(row.get("iscrowd")) is not int:
            _read_flag(table, row, "iscrowd")
        if "ignore" in row and type(row["ignore"]) is not int:
            _read_flag(table, row, "ignore")


def _read_segmentation(table: Table, row: Row) -> None:
    written = row["segmentation"]
    try:
        read = segmentations.repaired(written) if written else []
    except segmentations.BrokenMask as error:
        table.faults.append(Fault("mask-broken", row, str(error)))
        row["segmentation"] = segmentations.without_area([0, 0])
        return
    if not read and any(written or []):
        table.faults.append(Fault("mask-degenerate", row, f"its segmentation is {brief(written)}"))
        read = segmentations.without_area([0, 0])
    elif read != written:
        table.repaired("polygons")
    row["segmentation"] = read


def _measured(row: Row) -> tuple[list[float], float] | None:
    """The box and area of the row's mask."""
    segmentation = row.get("segmentation")
    if not segmentation or segmentations.has_no_area(segmentation):
        return None
    if isinstance(segmentation, list):
        return segmentations.polygon_box(segmentation), segmentations.polygon_area(segmentation)
    try:
        return segmentations.rle_box_and_area(segmentation)
    except segmentations.BrokenMask:
        return None  # validation names it where masks are used


def _read_box(table: Table, row: Row) -> None:
    written = row.get("bbox")
    box = numbers(written)
    if box and len(box) == 4:
        row["bbox"] = box
        table.repaired("field-types", "bbox")
        return
    measured = None if written else _measured(row)
    if measured:
        row["bbox"] = measured[0]
        table.repaired("fields-filled", "bbox")
    else:
        table.faults.append(Fault("box-invalid", row, f"bbox is {brief(written)}"))


def _read_area(table: Table, row: Row) -> None:
    area = number(row.get("area"))
    if area and area > 0:
        table.repaired("field-types", "area")
    else:
        box, measured = numbers(row.get("bbox")), _measured(row)
        area = (measured and measured[1]) or (max(box[2], 0) * max(box[3], 0) if box and len(box) == 4 else 0)
        table.repaired("fields-filled", "area", int(area > 0))
    row["area"] = area


def _read_flag(table: Table, row: Row, key: str) -> None:
    value = flag(row.get(key))
    if value is None:
        table.faults.append(Fault("annotation-entry", row, f"{key} is {brief(row[key])}, but must be 0 or 1"))
    table.repaired("field-types" if key in row else "fields-filled", key)
    row[key] = value or 0

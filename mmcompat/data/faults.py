"""Which faults in single annotations matter to a run."""

from __future__ import annotations

from typing import Any, Container, Iterator, Mapping

from mmcompat.data.table import Row, Table
from mmcompat.data.values import brief, numbers
from mmcompat.findings import Entry, Severity

_FEW_DEGENERATE = 0.1


def entry_for(code: str, table: Table, row: Row, image: str, note: str) -> Entry:
    box, mask = numbers(row.get("bbox")), row.get("segmentation")
    outline = numbers(mask[0]) if isinstance(mask, list) and mask else None
    text = f"{image}, annotation {brief(row.get('id'))}: {note}"
    drawable = tuple(box) if box and len(box) == 4 else None
    return Entry(code, table.source, text, image=image, box=drawable, outline=tuple(outline) if outline else None)


def fault_entries(table: Table, image_paths: Mapping[Any, str], uses_masks: bool) -> Iterator[Entry]:
    """For the images in `image_paths`, by id, and the chosen classes."""
    if not table.faults:
        return
    chosen: Container[Any] = {*table.category_ids, None}
    names = {image["id"]: image["file_name"] for image in table.images}
    degenerate = sum(fault.code == "mask-degenerate" for fault in table.faults)
    many_degenerate = degenerate > max(1, _FEW_DEGENERATE * len(table.instances))
    for fault in table.faults:
        row = fault.annotation
        # An undeclared category may be the very reason why its image was filtered out.
        is_used = row["image_id"] in image_paths or row["category_id"] is None
        if is_used and row["category_id"] in chosen and (uses_masks or not fault.code.startswith("mask")):
            image = image_paths.get(row["image_id"], names[row["image_id"]])
            entry = entry_for(fault.code, table, row, image, fault.note)
            yield entry.at(Severity.ERROR) if fault.code == "mask-degenerate" and many_degenerate else entry


def hide_faults_from_parser(table: Table, trains_masks: bool) -> None:
    """Let mmdet's parser pass over faulty annotations, so that their images reach the filters as usual."""
    for fault in table.faults:
        if fault.code == "box-invalid":
            fault.annotation.update(bbox=[0, 0, 0, 0], area=0)
        elif fault.code == "mask-degenerate" and trains_masks:
            fault.annotation["iscrowd"] = 1


def may_skip(share: float, samples: int) -> int:
    """How many training samples `on_bad_sample='skip'` replaces."""
    return max(1, int(share * samples)) if share else 0

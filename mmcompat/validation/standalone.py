"""Validation without mmdet: an annotation file, detectron2-style dicts, any dataset, and side tables."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, Sequence

from mmcompat.data import repairs
from mmcompat.data.classes import choose_classes, used_class_names
from mmcompat.data.formats import format_of
from mmcompat.data.json_file import without_garbage_collection
from mmcompat.data.paths import folders_holding
from mmcompat.data.table import Table, Unreadable
from mmcompat.data.values import numbers
from mmcompat.distributed.threads import own_cores
from mmcompat.findings import Entry, Severity
from mmcompat.interfaces import Sample
from mmcompat.validation.checks import check_datasets
from mmcompat.validation.files import WorkShare
from mmcompat.validation.inputs import CheckedDataset, ModelFacts
from mmcompat.validation.report import Report

_XYXY, _XYWH = 0, 1  # detectron2's BoxMode values for pixels


def check_annotation_file(path: str, images: str | None = None, share: WorkShare | None = None) -> Report:
    """One split's annotations alone. Its images are checked too, in `images` or where exports usually put them."""
    with without_garbage_collection():
        try:
            table = format_of(Path(path)).read(path, images)
        except Unreadable as error:
            return Report(list(error.entries))
        folder = images or table.image_folder or find_image_folder(table)
        if folder is not None and images is None:
            repairs.match_to_disk(table, folder)
        return _check_table(table, used_class_names(table), folder, "present", share)


def find_image_folder(table: Table) -> str | None:
    """The usual place that holds the most of the first images."""
    file = Path(table.source)
    split = file.stem.replace("instances_", "")
    names = ("", "images", f"images/{split}", split, "data", "JPEGImages")
    candidates = [parent / name for parent in (file.parent, file.parent / "..") for name in names] + [file]
    found = folders_holding([image["file_name"] for image in table.content["images"]], candidates)
    return os.path.normpath(found[0]) if found else None


def check_dataset_dicts(
    records: Sequence[Mapping[str, Any]],
    mapper: Callable[[Any], Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    needs_masks: bool = False,
    workers: int | None = None,
) -> Report:
    """detectron2's standard dataset dicts. With `mapper`, every record also goes through it."""
    images, annotations = [], []
    for index, record in enumerate(records):
        images.append({key: record.get(key) for key in ("file_name", "width", "height")})
        images[-1].update(id=index, file_name=os.fspath(record.get("file_name", "")))
        annotations += [_as_coco(annotation, index) for annotation in record.get("annotations") or ()]
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    used = {row["category_id"] for row in annotations if type(row["category_id"]) is int and row["category_id"] >= 0}
    names = dict(enumerate(classes)) if classes else {label: str(label) for label in sorted(used)}
    content = dict(images=images, annotations=annotations, categories=[dict(id=i, name=n) for i, n in names.items()])
    table = repairs.from_content("the dataset dicts", content, image_folder="")
    table.repairs.clear()  # they were made to our copy, not to what will be trained on
    for copy, record in zip(images, records):
        copy["file_name"] = os.fspath(record.get("file_name", ""))
    report = _check_table(table, list(names.values()), "", "trained" if needs_masks else "present", None, True)
    # Only mmcompat's own loader repairs this.
    report.entries = [
        Entry("image-size", entry.file, "its EXIF rotation swaps the declared width and height", image=entry.image)
        if entry.code == "exif-ignored"
        else entry
        for entry in report.entries
    ]
    if mapper is not None:
        report.entries += check_dataset(records, mapper, workers=workers).entries
    return report


def check_dataset(
    dataset: Any, mapper: Callable[[Any], Any] | None = None, *, limit: int | None = None, workers: int | None = None
) -> Report:
    """Load every sample of a map-style dataset, or `limit` evenly spread ones, in `workers` processes."""
    from mmcompat.validation.probing import probe

    return Report(probe(dataset, mapper, limit, own_cores() if workers is None else workers))


def check_names(names: Iterable[Any], table: Mapping[Any, Any], *, level: int | None = None) -> Report:
    """Whether each name is a key of `table`, or of every mapping nested `level` deep in it.

    By default, the level is the one where most names are found.
    """
    names = list(names)
    levels: list[dict[str, Mapping[Any, Any]]] = [{"table": table}]
    while levels[-1] and len(levels) <= 8:
        nested = [(f"{path}[{key!r}]", value) for path, outer in levels[-1].items() for key, value in outer.items()]
        levels.append({path: value for path, value in nested if isinstance(value, Mapping)})
    if level is None:
        hits = [len({key for mapping in found.values() for key in mapping} & set(names)) for found in levels]
        level = hits.index(max(hits))
    if level >= len(levels) or not levels[level]:
        return Report([Entry("table-entry-missing", "table", f"it has no mapping at level {level}")])
    entries = []
    for path, mapping in levels[level].items():
        spellings = {_loose_name(key): key for key in mapping}
        for name in names:
            if name not in mapping:
                near = f"; it has {spellings[_loose_name(name)]!r}" if _loose_name(name) in spellings else ""
                entries.append(Entry("table-entry-missing", path, f"no entry for {name!r}{near}"))
    return Report(entries)


def _loose_name(name: Any) -> str:
    return Path(str(name)).stem.lstrip("0").casefold()


def _as_coco(annotation: Mapping[str, Any], image_id: int) -> dict[str, Any]:
    row = {key: _plain(annotation.get(key)) for key in ("bbox", "category_id", "segmentation", "keypoints", "iscrowd")}
    box, mode = numbers(row["bbox"]), annotation.get("bbox_mode", _XYWH)
    if box and len(box) == 4 and mode == _XYXY:
        row["bbox"] = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    elif box and len(box) == 5:  # rotated, by its centre
        row["bbox"] = [box[0] - box[2] / 2, box[1] - box[3] / 2, box[2], box[3]]
    return dict(row, image_id=image_id)


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _check_table(
    table: Table,
    classes: Sequence[str],
    folder: str | None,
    masks: str,
    share: WorkShare | None,
    by_pillow: bool = False,
) -> Report:
    choose_classes(table, classes)
    samples = [
        Sample(image["id"], os.path.join(folder or "", image["file_name"]), None, image["width"], image["height"])
        for image in table.images
    ]
    dataset = CheckedDataset(
        "file",
        table,
        classes,
        samples,
        masks=masks,
        uses_keypoints=True,
        opens_images=folder is not None,
        decodes_with_pillow=by_pillow,
    )
    report = check_datasets([dataset], ModelFacts(), share or WorkShare(threads=own_cores()), [])
    if folder is None and samples:
        note = "its images were not found beside it, so they were not checked; name their folder with --images"
        report.entries.append(Entry("file-missing", table.source, note).at(Severity.WARNING))
    return report

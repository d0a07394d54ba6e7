"""What is in a file, what each of mmdet's filters drops, and what is left."""

from __future__ import annotations

import bisect
import collections
from typing import Iterable

from mmcompat.data.table import Row
from mmcompat.validation.inputs import CheckedDataset
from mmcompat.validation.report import SIZE_BINS, Summary

OTHER_CLASS = "class not in the config"
DROPPED_IMAGE = "image dropped"
IGNORED = "marked ignore or difficult"
BROKEN = "box is not four numbers"
TINY = "box under one pixel"
OUTSIDE = "box outside the image"
CROWD = "crowd, used as a region to ignore"
USED = "used"


def sort_instances(dataset: CheckedDataset) -> dict[str, list[Row]]:
    """Each annotation under the first of mmdet's rules that removes it, or under USED."""
    sizes = {sample.id: (sample.width, sample.height) for sample in dataset.samples}
    chosen = set(dataset.table.category_ids)
    broken = {id(fault.annotation) for fault in dataset.table.faults if not fault.code.startswith("mask")}
    fates: dict[str, list[Row]] = collections.defaultdict(list)
    for row in dataset.table.instances:
        size = sizes.get(row["image_id"])
        if row["category_id"] not in chosen:
            fate = OTHER_CLASS
        elif size is None:
            fate = DROPPED_IMAGE
        elif broken and id(row) in broken:
            fate = BROKEN
        elif row.get("ignore"):
            fate = IGNORED
        else:
            x, y, width, height = row["bbox"]
            if width < 1 or height < 1:
                fate = TINY
            elif size[0] and (x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0):
                fate = OUTSIDE
            else:
                fate = CROWD if row["iscrowd"] else USED
        fates[fate].append(row)
    return fates


def summarise(dataset: CheckedDataset, fates: dict[str, list[Row]]) -> Summary:
    if not dataset.certain:
        return _summarise_yielded(dataset)
    kept = {sample.id for sample in dataset.samples}
    of_dropped = collections.Counter(row["image_id"] for row in fates[DROPPED_IMAGE])
    images: collections.Counter[str] = collections.Counter()
    instances = collections.Counter({fate: len(rows) for fate, rows in fates.items() if fate != DROPPED_IMAGE})
    for image in dataset.table.images:
        if image["id"] not in kept:
            if min(image["width"], image["height"]) < dataset.min_size:
                step = f"image under {dataset.min_size} pixels"
            else:
                step = "image left out by the dataset" if image["id"] in of_dropped else "image without a listed class"
            images[step] += 1
            instances[step] += of_dropped[image["id"]]
    drops = dict.fromkeys([*images, *(step for step in instances if instances[step] and step != USED)])
    funnel = [("in the file", len(dataset.table.images), sum(map(len, fates.values())))]
    funnel += [(step, -images[step], -instances[step]) for step in drops]
    funnel.append(("trained on" if dataset.split == "train" else USED, len(dataset.samples), instances[USED]))
    without_instances = len(kept) - len({row["image_id"] for row in fates[USED]})
    if without_instances:
        funnel.append(("of which background only", without_instances, 0))

    per_category = collections.Counter(row["category_id"] for row in fates[USED])
    classes = [(str(name), per_category[id_]) for name, id_ in zip(dataset.classes, dataset.table.category_ids)]
    sizes = _size_counts(row["bbox"][2] * row["bbox"][3] for row in fates[USED])
    return Summary(dataset.split, dataset.table.source, funnel, classes, sizes)


def _summarise_yielded(dataset: CheckedDataset) -> Summary:
    """The dataset's own class has read the file, so only what it yields can be counted."""
    if dataset.yielded is None:
        counted = [("images with a map", len(dataset.samples), 0)] * (dataset.label_shift is not None)
        return Summary(dataset.split, dataset.table.source, counted, [], [])
    every = [instance for of_image in dataset.yielded for instance in of_image]
    used = [instance for instance in every if not instance.is_ignored]
    funnel = [("from the dataset's own class", len(dataset.samples), len(every))]
    funnel += [(IGNORED, 0, len(used) - len(every))] * (len(used) < len(every))
    funnel.append(("trained on" if dataset.split == "train" else USED, len(dataset.samples), len(used)))
    per_label = collections.Counter(instance.label for instance in used)
    classes = [(str(name), per_label[label]) for label, name in enumerate(dataset.classes)]
    sizes = _size_counts((box[2] - box[0]) * (box[3] - box[1]) for box, *_ in used if len(box) == 4)
    return Summary(dataset.split, dataset.table.source, funnel, classes, sizes)


def _size_counts(areas: Iterable[float]) -> list[int]:
    bounds = [side**2 for side in SIZE_BINS]
    counts = collections.Counter(bisect.bisect(bounds, area) for area in areas)
    return [counts[index] for index in range(len(SIZE_BINS) + 1)]

"""Checks of instances that hold for any dataset class, since they look at what it yields."""

from __future__ import annotations

import collections
from typing import Iterator

from mmcompat.data.classes import name_key
from mmcompat.data.table import Row
from mmcompat.findings import Entry, Severity
from mmcompat.text import first_few
from mmcompat.validation.inputs import CheckedDataset, ModelFacts

_MUCH = 0.2  # of the boxes


def check_yielded(dataset: CheckedDataset, model: ModelFacts) -> Iterator[Entry]:
    """For a class of the user's own."""
    source, count = dataset.table.source, len(dataset.classes)
    pairs = [
        (s, each) for s, found in zip(dataset.samples, dataset.yielded or ()) for each in found if not each.is_ignored
    ]
    labels = {each.label for _, each in pairs}
    if model.classes and (beyond := labels - set(range(min(count or model.classes, model.classes)))):
        hint = ", so they seem to count from 1" if min(labels) >= 1 and max(labels) == count else ""
        yield Entry(
            "label-range",
            source,
            f"it yields {first_few(sorted(beyond))}, for {count} classes and num_classes={model.classes}{hint}",
        )
    elif dataset.split == "train" and model.classes and pairs:
        yield from (
            Entry("class-empty", source, repr(name))
            for label, name in enumerate(dataset.classes)
            if label not in labels
        )
    boxes = [(sample, each.box) for sample, each in pairs if len(each.box) == 4]
    inverted = [(s, box) for s, box in boxes if not (box[0] <= box[2] and box[1] <= box[3])]
    outside = [(s, box) for s, box in boxes if s.width and (box[2] > 1.1 * s.width + 2 or box[3] > 1.1 * s.height + 2)]
    if boxes and not dataset.boxes_are_fractions and all(max(box) <= 1.5 for _, box in boxes):
        yield Entry("box-normalised", source, f"such as {list(boxes[0][1])}")
    for wrong, what in (
        (inverted, "end before they start, as [x, y, width, height] would"),
        (outside, "leave their image"),
    ):
        if wrong:
            entry = Entry(
                "box-convention",
                source,
                f"{len(wrong)} of {len(boxes)} {what}: {list(wrong[0][1])} in {wrong[0][0].image}",
            )
            yield entry if len(wrong) > max(1, _MUCH * len(boxes)) else entry.at(Severity.WARNING)


def check_counts(dataset: CheckedDataset, used: list[Row], model: ModelFacts) -> Iterator[Entry]:
    """`used` is the file's rows that the dataset keeps."""
    names = {sample.id: sample.image for sample in dataset.samples}
    keys: list[tuple[object, ...]] = [(row["image_id"], row["category_id"], *row["bbox"]) for row in used]
    if not dataset.certain:
        keys = [
            (s.id, each.label, *each.box) for s, found in zip(dataset.samples, dataset.yielded or ()) for each in found
        ]
    if len(set(keys)) < len(keys):
        repeated = collections.Counter(key[0] for key, count in collections.Counter(keys).items() if count > 1)
        yield from (
            Entry("duplicates", dataset.table.source, f"{names[image]} has {count} twice", count)
            for image, count in repeated.items()
        )
    crowded = [
        count for count in collections.Counter(key[0] for key in keys).values() if count > (model.most_objects or count)
    ]
    if crowded and dataset.split in ("val", "test"):
        yield Entry(
            "too-many-objects",
            dataset.table.source,
            f"they have up to {max(crowded)}, and max_per_img is {model.most_objects}",
            len(crowded),
        )
    lacking = set(map(name_key, dataset.classes)) - set(map(name_key, dataset.table.names_in_file))
    if dataset.split == "test" and dataset.certain and lacking and not used:
        yield Entry("category-ids-invented", dataset.table.source, first_few(sorted(lacking)))

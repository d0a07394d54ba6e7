"""The config's classes and heads against the data of a whole run."""

from __future__ import annotations

import collections
from typing import Iterator, Sequence

from mmcompat.data.classes import name_key
from mmcompat.findings import Entry, Severity
from mmcompat.text import did_you_mean, first_few
from mmcompat.validation.inputs import CheckedDataset, ModelFacts
from mmcompat.validation.report import Summary


def check_classes(
    datasets: Sequence[CheckedDataset], summaries: Sequence[Summary], model: ModelFacts
) -> Iterator[Entry]:
    known = [(dataset, summary) for dataset, summary in zip(datasets, summaries) if dataset.certain]
    for split in ("train", "val"):
        of_split = [summary for dataset, summary in zip(datasets, summaries) if dataset.split == split]
        all_known = len(of_split) == sum(dataset.split == split for dataset, _ in known)
        if of_split and all_known and not any(count for summary in of_split for _, count in summary.class_counts):
            yield Entry("no-instances", of_split[0].source, f"no instance of the config's classes is left in {split}")
    trained = [dataset for dataset in datasets if dataset.split == "train"]
    if trained and all(s.yielded is not None and not any(s.yielded) for s in trained):
        yield Entry("no-instances", trained[0].table.source, "the dataset's class yields no instance")
    for dataset in datasets:
        ours, firsts = (list(map(name_key, each.classes)) for each in (dataset, datasets[0]))
        is_shifted = any(map(str.__ne__, ours, firsts))  # one list may end before the other
        matters = is_shifted if dataset.lists_own_labels else sorted(ours) == sorted(firsts)
        if not (dataset.certain and datasets[0].certain) and ours != firsts and matters:
            yield _lists_differ(dataset, datasets[0])
        if dataset.lists_own_labels and not dataset.samples:
            yield Entry("no-instances", dataset.table.source, f"{dataset.split} has no image with the config's suffix")
    yield from _segmentation(datasets, model)
    if not known:
        return
    first = known[0][0]
    for dataset, _ in known:
        if list(map(name_key, dataset.classes)) != list(map(name_key, first.classes)):
            yield _lists_differ(dataset, first)
        yield from _targets(dataset, model)
    if first.split != "file":
        yield from _heads(first, model)
    training = [pair for pair in known if pair[0].split == "train"]
    if training and len(training) == sum(dataset.split == "train" for dataset in datasets):
        yield from _classes_without_instances(training)


def _segmentation(datasets: Sequence[CheckedDataset], model: ModelFacts) -> Iterator[Entry]:
    with_maps = [each for each in datasets if each.label_shift is not None]
    trained = {each.label_shift for each in with_maps if each.split == "train"}
    for dataset in with_maps:
        if (trained and dataset.label_shift not in trained) or dataset.label_shift == 2:
            in_training = max(trained, key=str, default=1)
            note = f"labels go down by {in_training} in training, and by {dataset.label_shift} in {dataset.split}"
            yield Entry("labels-shifted", dataset.table.source, note)
    for dataset in with_maps[:1]:
        if dataset.classes and model.semantic_classes not in (None, max(2, len(dataset.classes))):
            note = f"it is {model.semantic_classes}, but the dataset has {len(dataset.classes)} classes"
            yield Entry("num-classes", "decode_head", note).at(Severity.WARNING)  # its maps say whether labels fit


def _lists_differ(dataset: CheckedDataset, first: CheckedDataset) -> Entry:
    note = f"{dataset.split} has {first_few(dataset.classes, 8)}; {first.split} has {first_few(first.classes, 8)}"
    return Entry("class-lists-differ", dataset.table.source, note)


def _heads(dataset: CheckedDataset, model: ModelFacts) -> Iterator[Entry]:
    count = len(dataset.classes)
    if dataset.table.panoptic:
        things = [category["isthing"] for category in dataset.table.categories]
        if things != sorted(things, reverse=True):
            yield Entry("class-order", dataset.table.source, f"{dataset.classes[things.index(0)]!r} is stuff")
        count = sum(things)
        if model.stuff_classes and model.stuff_classes != len(things) - count:
            note = f"it is {model.stuff_classes}, but the dataset has {len(things) - count} stuff classes"
            yield Entry("num-classes", "num_stuff_classes", note)
    for path, found in model.class_counts.items():
        if found != count:
            note = f"it is {found}, but the dataset has {count} classes: {first_few(dataset.classes[:count])}"
            yield Entry("num-classes", path, note)


def _targets(dataset: CheckedDataset, model: ModelFacts) -> Iterator[Entry]:
    if dataset.split != "train":
        return
    if model.trains_masks and dataset.masks == "none":
        yield Entry("targets-not-loaded", dataset.table.source, "the mask head needs with_mask=True")
    has_maps = dataset.map_reader is not None or dataset.table.panoptic
    if model.semantic_classes and not (has_maps and all(sample.map for sample in dataset.samples[:1])):
        yield Entry("targets-not-loaded", dataset.table.source, "the semantic head needs with_seg=True and maps")


def _classes_without_instances(training: Sequence[tuple[CheckedDataset, Summary]]) -> Iterator[Entry]:
    counts: collections.Counter[str] = collections.Counter()
    declared: set[str] = set()
    unclaimed: dict[str, None] = {}
    for dataset, summary in training:
        for name, count in summary.class_counts:
            counts[name] += count
        table = dataset.table
        declared.update(map(name_key, table.names_in_file))
        others = {row["category_id"] for row in table.instances} - set(table.category_ids)
        unclaimed.update({row["name"]: None for row in table.categories if row["id"] in others})
    source = training[0][0].table.source
    already_named = any(entry.code == "class-unknown" for dataset, _ in training for entry in dataset.table.entries)
    for name, count in counts.items():
        if count or already_named:
            continue
        # With categories left over, a class that no file knows is most likely one of them under another name.
        if unclaimed and name_key(name) not in declared and name_key(name).strip("_") != "background":
            others_text = first_few(map(repr, unclaimed), 10)
            yield Entry(
                "class-unknown", source, f"{name!r} is not in it; {others_text} is.{did_you_mean(name, unclaimed)}"
            )
        else:
            yield Entry("class-empty", source, repr(name))

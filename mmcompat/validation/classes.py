"""The config's classes and heads against the data of a whole run."""

from __future__ import annotations

import collections
from typing import Iterator, Sequence

from mmcompat.data.classes import name_key
from mmcompat.findings import Entry
from mmcompat.text import did_you_mean, first_few
from mmcompat.validation.report import Summary
from mmcompat.validation.subject import Model, Subject


def check_classes(subjects: Sequence[Subject], summaries: Sequence[Summary], model: Model) -> Iterator[Entry]:
    known = [(subject, summary) for subject, summary in zip(subjects, summaries) if subject.certain]
    for split in ("train", "val"):
        of_split = [summary for subject, summary in zip(subjects, summaries) if subject.split == split]
        all_known = len(of_split) == sum(subject.split == split for subject, _ in known)
        if of_split and all_known and not any(count for summary in of_split for _, count in summary.class_counts):
            yield Entry("no-instances", of_split[0].source, f"no instance of the config's classes is left in {split}")
    trained = [subject for subject in subjects if subject.split == "train"]
    if trained and all(s.yielded is not None and not any(s.yielded) for s in trained):
        yield Entry("no-instances", trained[0].table.source, "the dataset's class yields no instance")
    for subject in subjects:
        ours, firsts = (list(map(name_key, each.classes)) for each in (subject, subjects[0]))
        if not (subject.certain and subjects[0].certain) and ours != firsts and sorted(ours) == sorted(firsts):
            yield _lists_differ(subject, subjects[0])
    if not known:
        return
    first = known[0][0]
    for subject, _ in known:
        if list(map(name_key, subject.classes)) != list(map(name_key, first.classes)):
            yield _lists_differ(subject, first)
        yield from _targets(subject, model)
    if first.split != "file":
        yield from _heads(first, model)
    training = [pair for pair in known if pair[0].split == "train"]
    if training and len(training) == sum(subject.split == "train" for subject in subjects):
        yield from _classes_without_instances(training)


def _lists_differ(subject: Subject, first: Subject) -> Entry:
    note = f"{subject.split} has {first_few(subject.classes, 8)}; {first.split} has {first_few(first.classes, 8)}"
    return Entry("class-lists-differ", subject.table.source, note)


def _heads(subject: Subject, model: Model) -> Iterator[Entry]:
    count = len(subject.classes)
    if subject.table.panoptic:
        things = [category["isthing"] for category in subject.table.categories]
        if things != sorted(things, reverse=True):
            yield Entry("class-order", subject.table.source, f"{subject.classes[things.index(0)]!r} is stuff")
        count = sum(things)
        if model.stuff_classes and model.stuff_classes != len(things) - count:
            note = f"it is {model.stuff_classes}, but the dataset has {len(things) - count} stuff classes"
            yield Entry("num-classes", "num_stuff_classes", note)
    for path, found in model.class_counts.items():
        if found != count:
            note = f"it is {found}, but the dataset has {count} classes: {first_few(subject.classes[:count])}"
            yield Entry("num-classes", path, note)


def _targets(subject: Subject, model: Model) -> Iterator[Entry]:
    if subject.split != "train":
        return
    if model.trains_masks and subject.masks == "none":
        yield Entry("targets-not-loaded", subject.table.source, "the mask head needs with_mask=True")
    has_maps = subject.map_reader is not None or subject.table.panoptic
    if model.semantic_classes and not (has_maps and all(sample.map for sample in subject.samples[:1])):
        yield Entry("targets-not-loaded", subject.table.source, "the semantic head needs with_seg=True and maps")


def _classes_without_instances(training: Sequence[tuple[Subject, Summary]]) -> Iterator[Entry]:
    counts: collections.Counter[str] = collections.Counter()
    declared: set[str] = set()
    unclaimed: dict[str, None] = {}
    for subject, summary in training:
        for name, count in summary.class_counts:
            counts[name] += count
        table = subject.table
        declared.update(map(name_key, table.names_in_file))
        others = {row["category_id"] for row in table.instances} - set(table.category_ids)
        unclaimed.update({row["name"]: None for row in table.categories if row["id"] in others})
    source = training[0][0].table.source
    already_named = any(entry.code == "class-unknown" for subject, _ in training for entry in subject.table.entries)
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

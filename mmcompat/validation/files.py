"""Checks of images and maps against their annotations. Each rank of a node takes a part."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
from typing import Any, Callable, Iterable, Iterator, Sequence

from mmcompat.data.image_files import QUARTER_TURNS
from mmcompat.findings import Entry, Severity
from mmcompat.text import first_few
from mmcompat.validation import cache, inspection
from mmcompat.validation.inspection import Facts
from mmcompat.validation.subject import Model, Sample, Subject

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
_BATCH = 32


@dataclasses.dataclass
class Team:
    """This process among those that check together."""

    place: int = 0  # among the ranks that see the same files
    size: int = 1
    threads: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]  # over all ranks
    progress: Progress = lambda items, total: items


def check_files(subjects: Sequence[Subject], model: Model, team: Team) -> list[Entry]:
    parts = [(subject, subject.samples[team.place :: team.size]) for subject in subjects if subject.opens_images]
    facts = _scan(parts, team)
    entries: list[Entry] = []
    digests: dict[bool, dict[str, str]] = {True: {}, False: {}}  # by whether they are trained on
    labels: set[int] = set()
    for subject, samples in parts:
        annotated = {row["image_id"] for row in subject.table.instances}
        segments = {row["image_id"]: row for row in subject.table.content["annotations"] if subject.table.panoptic}
        for sample in samples:
            image = facts["image", sample.image]
            entries += _image_entries(subject, sample, image, sample.id in annotated)
            if image.digest:
                digests[subject.split == "train"][image.digest] = sample.image
            found = facts.get(("map", sample.map or ""))
            if found and sample.map and (subject.table.panoptic or subject.map_reader):
                entries += _map_entries(subject, sample, found, model, segments.get(sample.id))
                if subject.split == "train" and not subject.table.panoptic:
                    labels.update(map(subject.map_label, found.values))

    gathered = team.gather((digests[False], labels))
    evaluated = {digest: path for of_rank, _ in gathered for digest, path in of_rank.items()}
    for digest, path in digests[True].items():
        if digest in evaluated:
            entries.append(Entry("split-overlap", evaluated[digest], f"the same as {path}", image=path))
    labels = labels.union(*(of_rank for _, of_rank in gathered))
    if model.semantic_classes and model.ignore_index in labels and len(labels) <= 2 and labels & {0, 255} == labels:
        source = next(subject.table.source for subject in subjects if subject.split == "train")
        note = f"its maps hold only {sorted(labels)}, and {model.ignore_index} is the ignore index"
        entries.append(Entry("map-nothing-to-learn", source, note))
    return entries


def _scan(parts: Sequence[tuple[Subject, Sequence[Sample]]], team: Team) -> dict[tuple[str, str], Facts]:
    jobs: dict[tuple[str, str], tuple[Callable[[str], Facts], str]] = {}
    for subject, samples in parts:
        jobs.update({("image", sample.image): (inspection.inspect_image, "") for sample in samples})
        if subject.table.panoptic:
            job = (inspection.inspect_panoptic, "panoptic")
        elif subject.map_reader:
            # One map's reading depends on the palettes of all.
            salt = cache.digest(subject.map_reader.colours, cache.stamps(s.map for s in subject.samples if s.map))
            job = (functools.partial(inspection.inspect_map, reader=subject.map_reader), salt)
        else:
            continue
        jobs.update({("map", sample.map): job for sample in samples if sample.map})
    if not jobs:
        return {}
    name = "files-" + cache.digest(parts[0][0].table.source)
    known = cache.read_all(name)

    def look(keys: list[tuple[str, str]]) -> list[tuple[str, Facts]]:
        results = []
        for kind, path in keys:
            inspect, salt = jobs[kind, path]
            identity = cache.digest(Facts._fields, kind, path, salt, cache.stamp(path))
            results.append((identity, Facts(*known[identity]) if identity in known else inspect(path)))
        return results

    keys = list(jobs)
    pool = concurrent.futures.ThreadPoolExecutor(team.threads)
    pending = [pool.submit(look, keys[start : start + _BATCH]) for start in range(0, len(keys), _BATCH)]
    try:
        found = list(team.progress((result for batch in pending for result in batch.result()), len(keys)))
    finally:
        for batch in pending:  # after Ctrl-C
            batch.cancel()
        pool.shutdown()
    sound = {identity: facts for identity, facts in found if not facts.code}
    if sound.keys() - known.keys():
        cache.write(f"{name}-{team.place}", sound)
    return {key: facts for key, (_, facts) in zip(keys, found)}


def _image_entries(subject: Subject, sample: Sample, facts: Facts, is_annotated: bool) -> Iterator[Entry]:
    def entry(code: str, note: str = "", is_harmless: bool = False) -> Entry:
        found = Entry(code, sample.image, note, image=sample.image)
        return found.at(Severity.WARNING) if is_harmless else found

    if facts.code:
        yield entry(facts.code, facts.note, subject.tolerates_unreadable)
        return
    stored, declared = (facts.width, facts.height), (sample.width, sample.height)
    orientation = (subject.decodes_with_pillow and facts.pillows_orientation) or facts.orientation
    orientation = orientation if subject.applies_exif else 1
    shown = stored[::-1] if orientation in QUARTER_TURNS else stored
    if declared == shown or not sample.width:
        if orientation > 1 and shown == stored:
            yield entry("exif-unsettled")
    elif declared == stored:
        yield entry("exif-ignored")
    else:
        note = "it is {} x {}, but {} declares {} x {}".format(*shown, subject.table.source, *declared)
        yield entry("image-size", note, not subject.certain or not (is_annotated or subject.split == "train"))


def _map_entries(subject: Subject, sample: Sample, facts: Facts, model: Model, panoptic: Any) -> Iterator[Entry]:
    def entry(code: str, note: str = "") -> Entry:
        return Entry(code, sample.map or "", note, image=None if code == "map-palettes" else sample.image)

    if facts.code:
        yield entry(facts.code, facts.note)
        return
    if facts.converted:
        yield entry("map-formats")
    if (facts.width, facts.height) != (sample.width, sample.height) and sample.width:
        # Scaled to the image's width, the map's height may be off by one of its own pixels.
        same_ratio = abs(facts.height - sample.height * facts.width / sample.width) <= max(
            1, sample.height / sample.width
        )
        lines_up = subject.map_resizing == "stretching" or (subject.map_resizing != "never" and same_ratio)
        if panoptic or not lines_up:
            note = f"it is {facts.width} x {facts.height}, but its image is {sample.width} x {sample.height}"
            yield entry("map-size", note)
    if panoptic:
        listed = {segment["id"] for segment in panoptic["segments_info"]}
        if listed - set(facts.values):
            yield entry("panoptic-ids", f"the PNG lacks the segments {first_few(sorted(listed - set(facts.values)))}")
        unlisted = set(facts.values) - listed - {0, *panoptic.get("void_ids", ())}
        if unlisted:
            yield entry("panoptic-ids", f"the annotation lacks the segments {first_few(sorted(unlisted))}")
    elif model.semantic_classes and subject.split == "train":
        labels = set(map(subject.map_label, facts.values)) - {model.ignore_index}
        beyond = sorted(label for label in labels if not 0 <= label < model.semantic_classes)
        if beyond:
            limits = f"the head has {model.semantic_classes} classes and ignores {model.ignore_index}"
            yield entry("map-values", f"it holds {first_few(beyond)}, but {limits}")

"""Checks of images and maps against their annotations. Each rank of a node takes a part."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
from typing import Any, Callable, Iterable, Iterator, Sequence

from mmcompat import cache
from mmcompat.data.image_files import QUARTER_TURNS
from mmcompat.data.loading.label_maps import meaning_of, survey
from mmcompat.findings import Entry, Severity
from mmcompat.interfaces import Sample
from mmcompat.text import first_few
from mmcompat.validation import inspection
from mmcompat.validation.copies import Fingerprint, find_copies
from mmcompat.validation.inputs import CheckedDataset, ModelFacts
from mmcompat.validation.inspection import FileFacts

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
_BATCH = 32


@dataclasses.dataclass
class WorkShare:
    """This process among those that check together."""

    place: int = 0  # among the ranks that see the same files
    size: int = 1
    threads: int = 1
    distinct: Callable[[Iterable[Any]], list[Any]] = lambda items: list(dict.fromkeys(items))  # over all ranks
    progress: Progress = lambda items, total: items


def check_files(
    datasets: Sequence[CheckedDataset], model: ModelFacts, share: WorkShare, trained: list[Fingerprint]
) -> list[Entry]:
    """This rank's training images are added to `trained`, with which evaluated ones are compared."""
    parts = [(dataset, dataset.samples[share.place :: share.size]) for dataset in datasets if dataset.opens_images]
    _survey_palettes(parts, share)
    facts = _scan(parts, share)
    entries: list[Entry] = []
    evaluated: list[Fingerprint] = []
    labels: set[tuple[str, int]] = set()
    for dataset, samples in parts:
        annotated = {row["image_id"] for row in dataset.table.instances}
        segments = {row["image_id"]: row for row in dataset.table.content["annotations"] if dataset.table.panoptic}
        for sample in samples:
            image = facts["image", sample.image]
            entries += _image_entries(dataset, sample, image, sample.id in annotated)
            if image.digest:
                (trained if dataset.split == "train" else evaluated).append(
                    Fingerprint(sample.image, image.digest, image.thumbnail)
                )
                entries += _pixel_entries(dataset, sample, image, model)
            found = facts.get(("map", sample.map or ""))
            if found and sample.map and (dataset.table.panoptic or dataset.map_reader):
                entries += _map_entries(dataset, _sized(dataset, sample, image), found, model, segments.get(sample.id))
                if _has_labels_in_maps(dataset):
                    labels.update((dataset.split, dataset.map_label(value)) for value in found.values)

    entries += find_copies(trained, share.distinct(evaluated))
    labels = set(share.distinct(labels))
    for split, source in {each.split: each.table.source for each in reversed(datasets)}.items():
        own = {label for each, label in labels if each == split}
        if model.semantic_classes and model.ignore_index in own and own <= {0, 255}:
            note = f"its maps hold only {sorted(own)}, and {model.ignore_index} is the ignore index"
            entries.append(Entry("map-nothing-to-learn", source, note))
    return entries


def _has_labels_in_maps(dataset: CheckedDataset) -> bool:
    return not dataset.table.panoptic and (dataset.split == "train" or dataset.label_shift is not None)


def _sized(dataset: CheckedDataset, sample: Sample, image: FileFacts) -> Sample:
    """Where nothing declares an image's size, it is as loaded."""
    if sample.width or image.code:
        return sample
    is_turned = _orientation(dataset, image) in QUARTER_TURNS
    width, height = (image.height, image.width) if is_turned else (image.width, image.height)
    return sample._replace(width=width, height=height)


def _orientation(dataset: CheckedDataset, facts: FileFacts) -> int:
    found = (dataset.decodes_with_pillow and facts.pillows_orientation) or facts.orientation
    return found if dataset.applies_exif else 1


def _survey_palettes(parts: Sequence[tuple[CheckedDataset, Sequence[Sample]]], share: WorkShare) -> None:
    """One map's reading depends on the palettes of all."""
    readers = [(each.map_reader, samples) for each, samples in parts if each.map_reader]
    own = [(reader.key, *found) for reader, samples in readers for found in survey(s.map for s in samples if s.map)]
    everyones = share.distinct(own)
    for reader, _ in readers:
        reader.palette_meaning = meaning_of((palette, path) for key, palette, path in everyones if key == reader.key)


def _scan(
    parts: Sequence[tuple[CheckedDataset, Sequence[Sample]]], share: WorkShare
) -> dict[tuple[str, str], FileFacts]:
    jobs: dict[tuple[str, str], tuple[Callable[[str], FileFacts], str]] = {}
    for dataset, samples in parts:
        jobs.update({("image", sample.image): (inspection.inspect_image, "") for sample in samples})
        if dataset.table.panoptic:
            job = (inspection.inspect_panoptic, "panoptic")
        elif dataset.map_reader:
            salt = cache.digest(dataset.map_reader.colours, dataset.map_reader.palette_meaning)
            job = (functools.partial(inspection.inspect_map, reader=dataset.map_reader), salt)
        else:
            continue
        jobs.update({("map", sample.map): job for sample in samples if sample.map})
    if not jobs:
        return {}
    name = "files-" + cache.digest(parts[0][0].table.source)
    known = cache.read_all(name)

    def look(keys: list[tuple[str, str]]) -> list[tuple[str, FileFacts]]:
        results = []
        for kind, path in keys:
            inspect, salt = jobs[kind, path]
            identity = cache.digest(FileFacts._fields, kind, path, salt, cache.stamp(path))
            results.append((identity, FileFacts(*known[identity]) if identity in known else inspect(path)))
        return results

    keys = list(jobs)
    pool = concurrent.futures.ThreadPoolExecutor(share.threads)
    pending = [pool.submit(look, keys[start : start + _BATCH]) for start in range(0, len(keys), _BATCH)]
    try:
        found = list(share.progress((result for batch in pending for result in batch.result()), len(keys)))
    finally:
        for batch in pending:  # after Ctrl-C
            batch.cancel()
        pool.shutdown()
    sound = {identity: facts for identity, facts in found if not facts.code}
    if sound.keys() - known.keys():
        cache.write(f"{name}-{share.place}", sound)
    return {key: facts for key, (_, facts) in zip(keys, found)}


def _image_entries(dataset: CheckedDataset, sample: Sample, facts: FileFacts, is_annotated: bool) -> Iterator[Entry]:
    def entry(code: str, note: str = "", is_harmless: bool = False) -> Entry:
        found = Entry(code, sample.image, note, image=sample.image)
        return found.at(Severity.WARNING) if is_harmless else found

    if facts.code:
        yield entry(facts.code, facts.note, dataset.tolerates_unreadable)
        return
    stored, declared = (facts.width, facts.height), (sample.width, sample.height)
    orientation = _orientation(dataset, facts)
    shown = stored[::-1] if orientation in QUARTER_TURNS else stored
    if declared == shown or not sample.width:
        if orientation > 1 and shown == stored and (sample.map or not dataset.lists_own_labels):
            yield entry("exif-unsettled")
    elif declared == stored:
        yield entry("exif-ignored")
    else:
        note = "it is {} x {}, but {} declares {} x {}".format(*shown, dataset.table.source, *declared)
        yield entry("image-size", note, not dataset.certain or not (is_annotated or dataset.split == "train"))


def _pixel_entries(dataset: CheckedDataset, sample: Sample, facts: FileFacts, model: ModelFacts) -> Iterator[Entry]:
    if facts.depth and dataset.applies_exif and dataset.split != "file":
        code, note = (
            ("image-dark", "it has 16 bits, and uses 12 or fewer") if facts.depth == "dark" else ("image-depth", "")
        )
        yield Entry(code, sample.image, note, image=sample.image)
    if dataset.keeps_channels and facts.channels != (model.channels or facts.channels):
        yield Entry(
            "image-channels",
            sample.image,
            f"it has {facts.channels}, and the model takes {model.channels}",
            image=sample.image,
        )


def _map_entries(
    dataset: CheckedDataset, sample: Sample, facts: FileFacts, model: ModelFacts, panoptic: Any
) -> Iterator[Entry]:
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
        lines_up = dataset.map_resizing == "stretching" or (dataset.map_resizing != "never" and same_ratio)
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
    elif model.semantic_classes and _has_labels_in_maps(dataset):
        labels = set(map(dataset.map_label, facts.values)) - {model.ignore_index}
        beyond = sorted(label for label in labels if not 0 <= label < model.semantic_classes)
        if beyond:
            limits = f"the head has {model.semantic_classes} classes and ignores {model.ignore_index}"
            yield entry("map-values", f"it holds {first_few(beyond)}, but {limits}")

"""Building one of mmdet's datasets on repaired annotations."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import logging
import os
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence

from mmcompat import settings
from mmcompat.data import skipping
from mmcompat.data.faults import fault_entries
from mmcompat.data.table import Table, Unreadable
from mmcompat.findings import Entry, Severity, group
from mmcompat.log import say_once
from mmcompat.stacks import adapter

if TYPE_CHECKING:
    from mmcompat.data.voc import VocReader


@dataclasses.dataclass
class Layout:
    """Where a dataset's files are, in words that both lines share."""

    source: str
    classes: Sequence[str]
    image_folder: str
    map_folder: str | None
    map_suffix: str
    training: bool
    on_disk: bool
    min_size: int


@dataclasses.dataclass
class Build:
    """A dataset or a metric, while it reads its annotations."""

    dataset: Any = None
    trains_masks: bool = False
    table: Table | None = None
    voc: VocReader | None = None
    scored_classes: Sequence[str] | None = None


current_build: contextvars.ContextVar[Build | None] = contextvars.ContextVar("current_build", default=None)
# While validation builds datasets, their tables go here by the dataset's id, and it reports what they hold.
collected_tables: contextvars.ContextVar[dict[int, Table] | None] = contextvars.ContextVar("tables", default=None)
validated_sources: set[str] = set()
after_build: list[Callable[[Any, bool], None]] = []  # each gets a dataset, and whether it is for training
_PARSERS = ("_parse_ann_info", "get_ann_info", "parse_data_info")


@contextlib.contextmanager
def reading(build: Build) -> Iterator[None]:
    token = current_build.set(build)
    try:
        yield
    finally:
        current_build.reset(token)


@contextlib.contextmanager
def building(dataset: Any, loads_masks: bool) -> Iterator[None]:
    build = Build(dataset, loads_masks)
    with reading(build):
        yield
    view = adapter("dataset_view")
    layout = view.layout(dataset)
    table = build.voc.finish() if build.voc else build.table
    _attach_map_reader(dataset, layout)
    if layout.training:
        _attach_resampler(dataset)
    dataset.mmcompat_categories = build.table and (build.table.source, build.table.names_in_file)
    for handler in after_build:
        handler(dataset, layout.training)
    collected = collected_tables.get()
    if table is not None and collected is not None:
        collected[id(dataset)] = table
    elif table is not None:
        faults: list[Entry] = []
        if table.faults and is_parsed_by_mmdet(dataset):
            faults += fault_entries(table, {sample.id: sample.image for sample in view.samples(dataset)}, loads_masks)
        if layout.training and settings.current().on_bad_sample == "skip":
            faults = [entry.skipped() if entry.severity == Severity.ERROR else entry for entry in faults]
            skipping.known_bad.update(entry.image or "" for entry in faults if entry.is_skipped)
        announce(table.source, [*table.whole_file_entries(), *faults])


def announce(source: str, entries: Iterable[Entry]) -> None:
    """Stop at errors, and say the rest once."""
    entries = [entry for entry in entries if entry.code not in settings.current().ignore]
    errors = [entry for entry in entries if entry.severity == Severity.ERROR]
    if errors:
        raise Unreadable.because(*errors)
    if source not in validated_sources:
        for finding in group(entries):
            say_once(str(finding), logging.WARNING if finding.severity == "warning" else logging.INFO)


def is_parsed_by_mmdet(dataset: Any) -> bool:
    """False for a user's subclass that interprets annotations itself, such as one with rotated boxes."""
    own = [kind for kind in type(dataset).__mro__ if not kind.__module__.startswith(("mmdet.", "mmengine."))]
    return not any(name in vars(kind) for kind in own for name in _PARSERS)


def leaves(dataset: Any) -> list[Any]:
    """The datasets inside Concat, Repeat, ClassBalanced, MultiImageMix and any wrapper that is built like them."""
    inner = vars(dataset).get("datasets") or [vars(dataset).get("dataset")]
    if isinstance(inner, (list, tuple)) and all(_is_dataset(child) for child in inner):
        return [leaf for child in inner for leaf in leaves(child)]
    return [dataset]


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "__getitem__") and hasattr(value, "__dict__") and not isinstance(value, dict)


def steps(node: Any) -> Iterator[Any]:
    """A pipeline's transforms in order, with those inside choices and test-time augmentation."""
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from steps(child)
    elif hasattr(node, "transforms"):
        yield from steps(node.transforms)
    elif node is not None:
        yield node


def is_a(instance: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(instance).__mro__)


def _attach_map_reader(dataset: Any, layout: Layout) -> None:
    loaders = [step for step in steps(dataset.pipeline) if getattr(step, "with_seg", False)]
    if loaders and layout.map_folder is not None and not is_a(loaders[0], "LoadPanopticAnnotations"):
        from mmcompat.data.label_maps import MapReader

        paths = [sample.map for sample in adapter("dataset_view").samples(dataset) if sample.map]
        reader = MapReader(paths, settings.current().map_colours)
        reader.survey_if_needed()
        for loader in loaders:
            loader.mmcompat_maps = reader


def _attach_resampler(dataset: Any) -> None:
    from mmcompat.data.resampling import ATTEMPTS, Resampler

    current = settings.current()
    share = current.max_skipped_share if current.on_bad_sample == "skip" else 0
    dataset.mmcompat_resampler = Resampler(
        len(dataset), share, getattr(dataset, "max_refetch", ATTEMPTS), skipping.known_bad
    )


def joined(folder: str | None, name: str | None) -> str | None:
    return None if folder is None or name is None else os.path.join(folder, name)

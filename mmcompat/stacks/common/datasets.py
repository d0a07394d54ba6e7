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
from mmcompat.stacks import adapter, line
from mmcompat.text import first_few

if TYPE_CHECKING:
    from mmcompat.data.formats.voc import VocReader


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
    is_coco: bool = False  # whether mmdet's COCO index is to be filled by our reader
    table: Table | None = None
    voc: VocReader | None = None
    scored_classes: Sequence[str] | None = None


current_build: contextvars.ContextVar[Build | None] = contextvars.ContextVar("current_build", default=None)
# While validation builds datasets, their tables go here by the dataset's id, and it reports what they hold.
collected_tables: contextvars.ContextVar[dict[int, Table] | None] = contextvars.ContextVar("tables", default=None)
validated_sources: set[str] = set()
after_build: list[Callable[[Any, bool], None]] = []  # each gets a dataset, and whether it is for training
_PARSERS = ("_parse_ann_info", "get_ann_info", "parse_data_info", "compute_metrics")
_LOADERS = ("load_annotations", "load_data_list")


@contextlib.contextmanager
def reading(build: Build) -> Iterator[None]:
    token = current_build.set(build)
    try:
        yield
    finally:
        current_build.reset(token)


def build_dataset(dataset: Any, loads_masks: bool, initialise: Callable[[Sequence[str] | None], None]) -> None:
    """`initialise` is upstream's way. It is given the classes where they are not to be the config's."""
    build, view = Build(dataset, loads_masks), adapter("dataset_view")
    with reading(build):
        initialise(None)
    order = own_label_order(dataset, build.table) if build.table or (line() == 3 and not build.voc) else None
    if order:
        build = Build(dataset, loads_masks)
        with reading(build):
            initialise(order)
    layout = view.layout(dataset)
    table = build.voc.finish() if build.voc else build.table
    _attach_map_reader(dataset, layout)
    if layout.training:
        _attach_resampler(dataset)
    # How stock numbers this dataset's labels.
    is_by_id = "Objects365" in str(type(dataset).__mro__)
    names = order or (build.table and (build.table.names_by_id if is_by_id else build.table.names_in_file))
    dataset.mmcompat_categories = names and (layout.source, names)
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


def own_label_order(dataset: Any, table: Table | None) -> list[str] | None:
    """For a class that numbers a COCO file's labels by itself, and not as the config does: its order of the classes.

    Metrics go by name, so the dataset's list of classes has to say what its labels are.
    """
    from mmcompat.data.formats import coco
    from mmcompat.data.numbering import order_of_labels

    view, source = adapter("dataset_view"), str(getattr(dataset, "ann_file", ""))
    classes = view.classes(dataset)
    if len(classes) < 2 or (table is not None and is_parsed_by_mmdet(dataset, _LOADERS)):
        return None
    try:
        if table is None and not (source.lower().endswith(".json") and next(iter(view.instances(dataset)), None)):
            return None
        order = order_of_labels(table or coco.read(source), classes, view.instances(dataset))
    except Exception:  # the file, and what the class yields, may have any form
        return None
    if order == list(classes):
        return None
    say_once(
        f"{type(dataset).__name__} numbers its labels as {source} does, so its classes are {first_few(order, 8)}",
        logging.WARNING,
    )
    return order


def announce(source: str, entries: Iterable[Entry]) -> None:
    """Stop at errors, and say the rest once."""
    entries = [entry for entry in entries if entry.code not in settings.current().ignore]
    errors = [entry for entry in entries if entry.severity == Severity.ERROR]
    if errors:
        raise Unreadable.because(*errors)
    if source not in validated_sources:
        for finding in group(entries):
            say_once(str(finding), logging.WARNING if finding.severity == "warning" else logging.INFO)


def is_parsed_by_mmdet(reader: Any, also: Sequence[str] = ()) -> bool:
    """False for a dataset or a metric that interprets annotations itself, such as one with rotated boxes."""
    methods = [getattr(type(reader), name) for name in (*_PARSERS, *also) if hasattr(type(reader), name)]
    return all(str(getattr(method, "__module__", "")).startswith(("mmdet.", "mmengine.")) for method in methods)


def leaves(dataset: Any) -> list[Any]:
    """The datasets inside Concat, Repeat, ClassBalanced, MultiImageMix and any wrapper that is built like them."""
    own = getattr(dataset, "__dict__", {})
    inner = own.get("datasets") or [own.get("dataset")]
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
        from mmcompat.data.loading.label_maps import MapReader

        paths = [sample.map for sample in adapter("dataset_view").samples(dataset) if sample.map]
        reader = MapReader(paths, settings.current().map_colours)
        reader.survey_if_needed()
        for loader in loaders:
            loader.mmcompat_maps = reader


def _attach_resampler(dataset: Any) -> None:
    from mmcompat.data.loading.resampling import ATTEMPTS, Resampler

    current = settings.current()
    share = current.max_skipped_share if current.on_bad_sample == "skip" else 0
    dataset.mmcompat_resampler = Resampler(
        len(dataset), share, getattr(dataset, "max_refetch", ATTEMPTS), skipping.known_bad
    )


def joined(folder: str | None, name: str | None) -> str | None:
    return None if folder is None or name is None else os.path.join(folder, name)

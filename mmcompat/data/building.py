"""Building one of upstream's datasets on repaired annotations."""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import logging
import os
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence

from mmcompat import settings
from mmcompat.data.classes import choose_classes
from mmcompat.data.faults import fault_entries, hide_faults_from_parser
from mmcompat.data.formats import coco
from mmcompat.data.formats.voc import VocReader
from mmcompat.data.loading.label_maps import MapReader
from mmcompat.data.loading.resampling import ATTEMPTS, Resampler
from mmcompat.data.numbering import order_of_labels
from mmcompat.data.paths import Folder, map_name
from mmcompat.data.repairs import from_content
from mmcompat.data.table import Table, Unreadable
from mmcompat.findings import Entry, Severity, group
from mmcompat.interfaces import ConfigDict, DatasetView, Layout
from mmcompat.log import say_once
from mmcompat.scopes import holding
from mmcompat.structure import is_a, steps
from mmcompat.text import first_few

MAP_KEY = "mmcompat_map"  # in an image's row: its map's name
_PARSERS = ("_parse_ann_info", "get_ann_info", "parse_data_info", "compute_metrics")
_LOADERS = ("load_annotations", "load_data_list")


@dataclasses.dataclass
class JobData:
    """What the datasets of one job share."""

    # Images with a fault that loading them would not raise for, such as a JPEG cut short.
    known_bad: set[str] = dataclasses.field(default_factory=set)
    validated_sources: set[str] = dataclasses.field(default_factory=set)
    palette_meanings: dict[str, str] = dataclasses.field(default_factory=dict)  # by a MapReader's key
    # Validation sets this to get each dataset's table, by the dataset's id, and to report on it itself.
    tables: dict[int, Table] | None = None
    excerpts: Mapping[str, ConfigDict] | None = None  # for a trial, in place of COCO files
    after_build: Callable[[DatasetView], None] | None = None


@dataclasses.dataclass
class DatasetBuild:
    """A dataset or a metric, while it reads its annotations."""

    view: DatasetView | None = None
    trains_masks: bool = False
    is_coco: bool = False  # whether upstream's COCO index is to be filled by our reader
    table: Table | None = None
    voc: VocReader | None = None
    scored_classes: Sequence[str] | None = None


class StockOrder(NamedTuple):
    """The classes of an annotation file, as stock would number them."""

    source: str
    names: Sequence[str]
    is_by_id: bool


job_data: contextvars.ContextVar[JobData | None] = contextvars.ContextVar("job_data", default=None)
current_build: contextvars.ContextVar[DatasetBuild | None] = contextvars.ContextVar("current_build", default=None)


def build_dataset(view: DatasetView, loads_masks: bool, initialise: Callable[[Sequence[str] | None], None]) -> None:
    """`initialise` is upstream's way. It is given the classes where they are not to be the config's."""
    job = job_data.get() or JobData()
    with holding(current_build, DatasetBuild(view, loads_masks)) as build:
        initialise(None)
    order = own_label_order(view, build.table) if build.table or (view.is_scored_apart and not build.voc) else None
    if order:
        with holding(current_build, DatasetBuild(view, loads_masks)) as build:
            initialise(order)
    layout, table = view.layout(), build.voc.finish() if build.voc else build.table
    _attach_loaders(view, layout, job)
    names = order or (build.table and (build.table.names_by_id if layout.numbers_by_id else build.table.names_in_file))
    view.dataset.mmcompat_stock_order = StockOrder(layout.source, names, layout.numbers_by_id) if names else None
    if job.after_build:
        job.after_build(view)
    if table is not None and job.tables is not None:
        job.tables[id(view.dataset)] = table
    elif table is not None:
        faults: list[Entry] = []
        if table.faults and is_parsed_upstream(view.dataset):
            faults += fault_entries(table, {sample.id: sample.image for sample in view.samples()}, loads_masks)
        if layout.training and settings.current().on_bad_sample == "skip":
            faults = [entry.skipped() if entry.severity == Severity.ERROR else entry for entry in faults]
            job.known_bad.update(entry.image or "" for entry in faults if entry.is_skipped)
        stop_or_report(table.source, [*table.whole_file_entries(), *faults])


def read_coco(build: DatasetBuild, path: str) -> Table:
    """A metric has no view, and learns its classes later."""
    if build.view is None:
        return _read(path, None)
    layout = build.view.layout()
    table = _read(path, layout.image_folder if layout.on_disk else None)
    if is_parsed_upstream(build.view.dataset):
        hide_faults_from_parser(table, layout.training and build.trains_masks)
    table.source = table.source if layout.on_disk else layout.source
    choose_classes(table, layout.classes)
    maps = Folder(layout.map_folder or "")
    for place, image in enumerate(table.images if layout.map_folder is not None else ()):
        declared = table.content["annotations"][place]["file_name"] if table.panoptic else None
        image[MAP_KEY] = (declared and maps.find(declared)) or map_name(maps, image["file_name"], layout.map_suffix)
    return table


def _read(path: str, image_folder: str | None) -> Table:
    excerpts = (job_data.get() or JobData()).excerpts
    if excerpts and os.path.realpath(path) in excerpts:
        return from_content(path, copy.deepcopy(excerpts[os.path.realpath(path)]), image_folder)
    return coco.read(path, image_folder)


def own_label_order(view: DatasetView, table: Table | None) -> list[str] | None:
    """For a class that numbers a COCO file's labels by itself, and not as the config does: its order of the classes.

    Metrics go by name, so the dataset's list of classes has to say what its labels are.
    """
    source, classes = str(getattr(view.dataset, "ann_file", "")), view.classes()
    if len(classes) < 2 or (table is not None and is_parsed_upstream(view.dataset, _LOADERS)):
        return None
    try:
        if table is None and not (source.lower().endswith(".json") and next(view.instances(), None)):
            return None
        order = order_of_labels(table or coco.read(source), classes, view.instances())
    except Exception:  # the file, and what the class yields, may have any form
        return None
    if order == list(classes):
        return None
    name = type(view.dataset).__name__
    say_once(f"{name} numbers its labels as {source} does, so its classes are {first_few(order, 8)}", logging.WARNING)
    return order


def stop_or_report(source: str, entries: Iterable[Entry]) -> None:
    """Stop at errors, and say the rest once."""
    entries = [entry for entry in entries if entry.code not in settings.current().ignore]
    if errors := [entry for entry in entries if entry.severity == Severity.ERROR]:
        raise Unreadable.because(*errors)
    if source not in (job_data.get() or JobData()).validated_sources:
        for finding in group(entries):
            say_once(str(finding), logging.WARNING if finding.severity == "warning" else logging.INFO)


def is_parsed_upstream(reader: object, also: Sequence[str] = ()) -> bool:
    """False for a dataset or a metric that interprets annotations itself, such as one with rotated boxes."""
    methods = [getattr(type(reader), name) for name in (*_PARSERS, *also) if hasattr(type(reader), name)]
    return all(str(getattr(method, "__module__", "")).startswith(("mmdet.", "mmengine.")) for method in methods)


def _attach_loaders(view: DatasetView, layout: Layout, job: JobData) -> None:
    """What reads its maps, and what replaces its samples."""
    current, dataset = settings.current(), view.dataset
    loaders = [step for step in steps(dataset.pipeline) if getattr(step, "with_seg", False)]
    loaders = list(layout.segmentation.loaders) if layout.segmentation else loaders
    if loaders and layout.map_folder is not None and not is_a(loaders[0], "LoadPanopticAnnotations"):
        paths = [sample.map for sample in view.samples() if sample.map]
        reader = MapReader(paths, current.map_colours, prefers_indices=layout.segmentation is not None)
        if job.tables is None:  # validation shares that work out
            reader.survey_if_needed(job.palette_meanings)
        for loader in loaders:
            loader.mmcompat_maps = reader
    if layout.training:
        share = current.max_skipped_share if current.on_bad_sample == "skip" else 0
        dataset.mmcompat_resampler = Resampler(
            len(dataset), share, getattr(dataset, "max_refetch", ATTEMPTS), job.known_bad
        )

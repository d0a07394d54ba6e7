"""This line's datasets and metrics."""

from __future__ import annotations

import os
from typing import Any, Sequence

from mmcompat.data.building import (
    MAP_KEY,
    DatasetBuild,
    build_dataset,
    current_build,
    is_parsed_upstream,
    own_label_order,
    stop_or_report,
)
from mmcompat.data.faults import fault_entries, hide_faults_from_parser
from mmcompat.data.table import Unreadable
from mmcompat.errors import UserError
from mmcompat.findings import Entry, Severity
from mmcompat.integrations.library.views import joined
from mmcompat.integrations.mmdet.coco import use_classes
from mmcompat.integrations.mmdet.views import Line3View
from mmcompat.patching import Original, wraps
from mmcompat.scopes import holding
from mmcompat.structure import steps
from mmcompat.versions import MMCV_2

_DATASET = "mmdet.datasets.base_det_dataset:BaseDetDataset"
_METRIC = "mmdet.evaluation.metrics.coco_metric:CocoMetric"
_PANOPTIC_METRIC = "mmdet.evaluation.metrics.coco_panoptic_metric:CocoPanopticMetric"
_SAME_DATA = "Evaluation sees the repaired data that training sees."


@wraps("dataset-build", f"{_DATASET}.full_init", MMCV_2, "Reports a dataset's repairs, and stops at its faults.")
def build(original: Original, dataset: Any) -> None:
    if dataset._fully_initialized:
        return
    classes = dataset.metainfo.get("classes")
    if isinstance(classes, str):
        raise UserError(f"`classes` is the string {classes!r}, and no file has that name. Write ({classes!r},).")

    def initialise(classes: Sequence[str] | None) -> None:
        if classes:
            dataset._metainfo["classes"], dataset._fully_initialized = tuple(classes), False
        original(dataset)

    build_dataset(
        Line3View(dataset), any(getattr(step, "with_mask", False) for step in steps(dataset.pipeline)), initialise
    )


@wraps(
    "label-order",
    "mmengine.dataset.base_dataset:BaseDataset.full_init",
    MMCV_2,
    "Any other dataset that numbers labels as its COCO file does lists its classes so, and agrees with the metric.",
)
def list_classes_as_labelled(original: Original, dataset: Any) -> None:
    was_built = dataset._fully_initialized
    original(dataset)
    if not was_built and (order := own_label_order(Line3View(dataset), None)):
        dataset._metainfo["classes"] = tuple(order)


@wraps(
    "map-names",
    [
        "mmdet.datasets.coco:CocoDataset.parse_data_info",
        "mmdet.datasets.coco_panoptic:CocoPanopticDataset.parse_data_info",
    ],
    MMCV_2,
    "A map is found whatever its image's extension.",
)
def name_map(original: Original, dataset: Any, raw_data_info: Any) -> Any:
    parsed = original(dataset, raw_data_info)
    if MAP_KEY in raw_data_info["raw_img_info"]:
        parsed["seg_map_path"] = joined(dataset.data_prefix["seg"], raw_data_info["raw_img_info"][MAP_KEY])
    return parsed


@wraps("proposals", f"{_DATASET}.load_proposals", MMCV_2, "Every image must have its precomputed proposals.")
def load_proposals(original: Original, dataset: Any) -> None:
    from mmengine.fileio import load

    try:
        original(dataset)
    except (AssertionError, KeyError) as error:
        table, file = load(dataset.proposal_file, backend_args=dataset.backend_args), dataset.proposal_file
        names = [os.path.join(*info["img_path"].split(os.sep)[-2:]) for info in dataset.data_list]
        entries = [Entry("table-entry-missing", file, f"no entry for {name!r}") for name in names if name not in table]
        count = Entry("table-entry-missing", file, f"it has {len(table):,} entries for {len(names):,} images")
        raise Unreadable.because(*(entries or [count])) from error


@wraps("coco-metric", [f"{_METRIC}.__init__", f"{_PANOPTIC_METRIC}.__init__"], MMCV_2, _SAME_DATA)
def read_for_metric(original: Original, *args: Any, **kwargs: Any) -> None:
    build = DatasetBuild(is_coco=True)
    with holding(current_build, build):
        original(*args, **kwargs)
    if build.table is not None:  # its dataset says the rest
        stop_or_report(build.table.source, [entry for entry in build.table.entries if entry.severity == Severity.ERROR])


@wraps("coco-metric", f"{_METRIC}.compute_metrics", MMCV_2, _SAME_DATA)
def compute_on_repaired(original: Original, metric: Any, results: Any) -> Any:
    table = getattr(metric._coco_api, "mmcompat_table", None)
    if table is not None:
        use_classes(metric._coco_api, metric.dataset_meta["classes"])
        if is_parsed_upstream(metric):
            names = {image["id"]: image["file_name"] for image in table.images}
            faults = fault_entries(table, {} if metric.format_only else names, "segm" in metric.metrics)
            stop_or_report(table.source, [entry for entry in faults if entry.severity == Severity.ERROR])
            hide_faults_from_parser(table, trains_masks=False)
        for truth, _ in results:  # a size that the file left out
            image = metric._coco_api.imgs.get(truth["img_id"])
            if image and not image["width"]:
                image.update(width=truth["width"], height=truth["height"])
    return original(metric, results)


@wraps("coco-metric", f"{_PANOPTIC_METRIC}.process", MMCV_2, _SAME_DATA)
def process_panoptic(original: Original, metric: Any, data_batch: Any, data_samples: Any) -> None:
    index = metric._coco_api
    if hasattr(index, "mmcompat_table"):
        use_classes(index, metric.dataset_meta["classes"])
        metric.categories = index.cats
        if not hasattr(metric, "mmcompat_maps"):
            metric.mmcompat_maps = {row["image_id"]: row["file_name"] for row in index.dataset["annotations"]}
        # The metric derives the PNG's name from the image's, by replacing '.jpg'.
        names = metric.mmcompat_maps
        data_samples = [dict(s, img_path=names.get(s["img_id"]) or s["img_path"]) for s in data_samples]
    original(metric, data_batch, data_samples)

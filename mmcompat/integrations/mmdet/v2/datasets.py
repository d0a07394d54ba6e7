"""This line's datasets and collate."""

from __future__ import annotations

from typing import Any, Sequence

from mmcompat.data.building import (
    MAP_KEY,
    DatasetBuild,
    build_dataset,
    current_build,
    stop_or_report,
)
from mmcompat.data.loading.collate import collate
from mmcompat.data.table import Unreadable
from mmcompat.findings import Entry
from mmcompat.integrations.mmdet.views import Line2View
from mmcompat.patching import Original, arguments, replaces, wraps
from mmcompat.recipes.editing import dicts_in
from mmcompat.scopes import holding
from mmcompat.versions import MMCV_1

_DATASET = "mmdet.datasets.custom:CustomDataset"
_PANOPTIC = "mmdet.datasets.coco_panoptic:CocoPanopticDataset"
_MAP_NAMES = "A map is found whatever its image's extension."


@wraps("dataset-build", f"{_DATASET}.__init__", MMCV_1, "Reports a dataset's repairs, and stops at its faults.")
def build(original: Original, dataset: Any, *args: Any, **kwargs: Any) -> None:
    call = arguments(original, dataset, *args, **kwargs)
    scoring = current_build.get()
    if call.arguments["classes"] is None and scoring is not None:
        # Cityscapes scores through a second dataset, which it builds with COCO's classes.
        call.arguments["classes"] = scoring.scored_classes

    def initialise(classes: Sequence[str] | None) -> None:
        call.arguments["classes"] = classes or call.arguments["classes"]
        original(*call.args, **call.kwargs)

    build_dataset(
        Line2View(dataset), any(step.get("with_mask") for step in dicts_in(call.arguments["pipeline"])), initialise
    )


@replaces("collate", "mmdet.datasets.builder:collate", MMCV_1, "Loaders use `mmcompat.collate`.", local=True)
def use_our_collate(original: Original) -> Any:
    return collate


@wraps(
    "map-names", ["mmdet.datasets.coco:CocoDataset._parse_ann_info", f"{_PANOPTIC}._parse_ann_info"], MMCV_1, _MAP_NAMES
)
def name_map(original: Original, dataset: Any, img_info: Any, ann_info: Any) -> Any:
    parsed = original(dataset, img_info, ann_info)
    parsed["seg_map"] = img_info.get(MAP_KEY, parsed["seg_map"])
    return parsed


@wraps("map-names", f"{_PANOPTIC}.load_annotations", MMCV_1, _MAP_NAMES)
def name_panoptic_maps(original: Original, dataset: Any, ann_file: str) -> Any:
    infos = original(dataset, ann_file)
    for info in infos:
        info["segm_file"] = info.get(MAP_KEY, info["segm_file"])
    return infos


@wraps(
    "coco-metric",
    [f"{_PANOPTIC}.evaluate", "mmdet.datasets.cityscapes:CityscapesDataset.evaluate"],
    MMCV_1,
    "Evaluation sees the repaired data that training sees.",
)
def evaluate_on_repaired(original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    with holding(current_build, DatasetBuild(is_coco=True, scored_classes=dataset.CLASSES)):
        return original(dataset, *args, **kwargs)


@wraps("proposals", f"{_DATASET}.load_proposals", MMCV_1, "Every image must have its precomputed proposals.")
def load_proposals(original: Original, dataset: Any, proposal_file: str) -> Any:
    proposals, count = original(dataset, proposal_file), len(dataset.data_infos)
    if len(proposals) != count:
        note = f"it has {len(proposals):,} entries, which go by position, but {dataset.ann_file} has {count:,} images"
        entry = Entry("table-entry-missing", str(proposal_file), note, abs(count - len(proposals)))
        if len(proposals) < count:
            raise Unreadable.because(entry)
        stop_or_report(str(proposal_file), [entry])
    return proposals

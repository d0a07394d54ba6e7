"""Describing built datasets and a config's model to validation."""

from __future__ import annotations

import functools
import re
from typing import Any, Iterable, Mapping

from mmcompat.data.building import is_parsed_upstream
from mmcompat.data.table import Table
from mmcompat.interfaces import DatasetView, Instance, Library
from mmcompat.recipes import model as model_config
from mmcompat.recipes.editing import dicts_in
from mmcompat.structure import is_a, leaves, steps
from mmcompat.validation.inputs import CheckedDataset, ModelFacts

# Transforms that leave a map at another resolution as it is, relative to its image.
_HARMLESS_BEFORE_RESIZE = ("Load", "Flip", "PhotoMetric", "Normalize", "Color", "HSV", "Filter")
_SCORING_PIXELS = ("CustomDataset.evaluate", "CocoDataset.evaluate", "VOCDataset.evaluate")
_IMAGE_LOADERS = ("LoadImageFromFile", "LoadImage")


def model_facts(config: Any) -> ModelFacts:
    config = config if isinstance(config, Mapping) else {}
    nodes = list(dicts_in(config))
    ignored = model_config.ignore_index(config)
    facts = ModelFacts(ignore_index=255 if ignored is None else ignored)
    if not any("language_model" in node for node in nodes):  # there, a prompt sets the classes
        facts.class_counts = {
            f"{path}.num_classes": head["num_classes"] for path, head in model_config.class_heads(config)
        }
    for node in nodes:
        if "num_things_classes" in node:
            facts.class_counts[f"num_things_classes of {node.get('type')}"] = node["num_things_classes"]
            facts.stuff_classes = node.get("num_stuff_classes", 0)
    if model_config.semantic_head(config):
        head = model_config.semantic_head(config)
        # One channel under a sigmoid stands for two labels.
        facts.semantic_classes = max(1 + ("decode_head" in config), head.get("num_classes", 183))
    facts.trains_masks = any(node.get("mask_head") for node in nodes) and config.get("type") != "BoxInst"
    preprocessor = _part(config, "data_preprocessor")
    backbone = _part(config, "backbone")
    deviations, channels = preprocessor.get("std") or [1], backbone.get("in_channels", 3)
    facts.deviation = max(deviations) if all(isinstance(each, (int, float)) for each in deviations) else 1
    # A backbone that does not say may be the user's own, and take anything.
    is_told = "in_channels" in backbone or re.match(
        "(DetectoRS_)?Res|CSP|Swin|Darknet|MobileNet|HRNet|RegNet|SSDVGG", str(backbone.get("type"))
    )
    facts.channels = channels if is_told and isinstance(channels, int) else None
    testing = _part(config, "test_cfg")
    limit = (_part(testing, "rcnn") or testing).get("max_per_img")
    facts.most_objects = limit if isinstance(limit, int) else None
    return facts


def _part(node: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return node[key] if isinstance(node.get(key), Mapping) else {}


def describe(
    library: Library, split: str, dataset: Any, tables: Mapping[int, Table], scores_masks: bool
) -> list[CheckedDataset]:
    """One for each dataset inside the wrappers that can be listed. The others are only probed."""
    outer = [] if leaves(dataset) == [dataset] else list(steps(vars(dataset).get("pipeline")))
    found = (
        _describe(split, library.view(leaf), tables.get(id(leaf)), outer, scores_masks) for leaf in leaves(dataset)
    )
    return [each for each in found if each is not None]


def _describe(
    split: str, view: DatasetView, table: Table | None, outer: list[Any], scores_masks: bool
) -> CheckedDataset | None:
    dataset = view.dataset
    try:
        layout, samples = view.layout(), view.samples()
    except (AttributeError, KeyError, TypeError):  # not laid out as mmdet's datasets are
        return None
    certain = table is not None and is_parsed_upstream(dataset)
    if table is None:
        images = [dict(id=s.id, file_name=s.image, width=s.width, height=s.height) for s in samples]
        table = Table(layout.source, dict(images=images, annotations=[], categories=[]))
    pipeline = [*steps(dataset.pipeline), *outer]
    image_loader = next((step for step in pipeline if type(step).__name__ in _IMAGE_LOADERS), None)
    mask_loader = next((step for step in pipeline if getattr(step, "with_mask", False)), None)
    maps = layout.segmentation
    map_loader = next((step for step in (maps.loaders if maps else pipeline) if hasattr(step, "mmcompat_maps")), None)
    map_label = functools.partial(_loaded_label, map_loader, getattr(dataset, "label_map", None) or {})
    every_mask = scores_masks or (mask_loader is not None and layout.loads_crowd_masks)
    return CheckedDataset(
        split,
        table,
        layout.classes,
        samples,
        certain,
        None if certain else _yielded(view),
        layout.min_size,
        masks="all" if every_mask else "none" if mask_loader is None else "trained",
        polygons_only=not getattr(mask_loader, "poly2mask", True),
        uses_keypoints=any(getattr(step, "with_keypoints", False) for step in pipeline),
        boxes_are_fractions=takes_fractions(pipeline) or (split != "train" and _scores_in_its_own_way(dataset)),
        opens_images=image_loader is not None and layout.on_disk and view.reads_from_disk(image_loader),
        applies_exif=getattr(image_loader, "color_type", "") in ("color", "grayscale"),
        keeps_channels=getattr(image_loader, "color_type", "") == "unchanged"
        and all(type(step).__module__.startswith("mm") for step in pipeline),
        loads_other_channels=not getattr(image_loader, "color_type", "color").startswith("color"),
        decodes_with_pillow=getattr(image_loader, "imdecode_backend", "") == "pillow",
        tolerates_unreadable=split == "train" and getattr(image_loader, "ignore_empty", False),
        map_reader=getattr(map_loader, "mmcompat_maps", None),
        map_label=maps.label_of if maps else map_label,
        map_resizing="never" if maps and split != "train" else _map_resizing(pipeline),
        label_shift=maps.shift if maps and map_loader else None,
        lists_own_labels=layout.lists_own_labels,
    )


def takes_fractions(pipeline: Iterable[Any]) -> bool:
    return any(getattr(step, "denorm_bbox", False) for step in pipeline)


def _scores_in_its_own_way(dataset: Any) -> bool:
    """Then its `evaluate` decides what a box's numbers mean. Open Images' takes fractions."""
    return hasattr(dataset, "evaluate") and dataset.evaluate.__qualname__ not in _SCORING_PIXELS


def _yielded(view: DatasetView) -> list[list[Instance]] | None:
    try:
        return [found for _, found in view.instances()]
    except Exception:  # the class may be anyone's
        return None


def _loaded_label(loader: Any, label_map: Mapping[int, int], value: int) -> int:
    if getattr(loader, "reduce_zero_label", False):
        value = loader.ignore_index if value in (0, loader.ignore_index) else value - 1
    return label_map.get(value, value)


def _map_resizing(pipeline: list[Any]) -> str:
    for step in pipeline:
        name = type(step).__name__
        if "Resize" in name or is_a(step, "Resize"):
            keeps_ratio = getattr(getattr(step, "resize", step), "keep_ratio", True)
            return "keeping ratio" if keeps_ratio else "stretching"
        if not any(word in name for word in _HARMLESS_BEFORE_RESIZE):
            break
    return "never"

"""A config for a user's data, over one of mmdet's own."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from mmcompat.data.table import Table
from mmcompat.distributed.threads import own_cores
from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict, Data, DetectionLibrary
from mmcompat.recipes import editing, presets, sizing
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.recipes.model import semantic_head

_SPLITS = ("train", "val", "test")
_MOST_WORKERS = 4
_HUB_RESNETS = {f"torchvision://resnet{depth}": f"hf://timm/resnet{depth}.tv_in1k" for depth in (18, 50)}
_QUICK_BACKBONE_SHARE = 0.15  # of the heads' rate, at which it would forget what it knows


@dataclasses.dataclass(frozen=True)
class Job:
    images: int
    ranks: int
    batch_size: int
    epochs: int | None  # if the user chose
    is_pretrained: bool
    has_avx512: bool

    @property
    def images_a_step(self) -> int:
        return self.ranks * self.batch_size


def draft_for(library: DetectionLibrary, model: str, data: Data, table: Table, job: Job) -> ConfigDraft:
    """`table` is the training file's."""
    dialect, on_cpu = library.dialect, library.engine.on_cpu()
    draft = presets.draft_of(library, model)
    config = draft.settings
    datasets = [dialect.dataset_of(config, split) for split in _SPLITS]
    kinds = {leaf.get("type") for dataset in datasets for leaf in editing.leaf_datasets(dataset or [])}
    if "model" not in config or not all(datasets) or kinds != {"CocoDataset"}:
        raise UserError(f"{model} is not a config for COCO-format data: its datasets are {sorted(map(str, kinds))}.")
    dialect.point_at(config, data)
    editing.set_num_classes(config["model"], len(data.classes))
    if semantic_head(config["model"]):
        _drop_semantic_branch(config["model"], datasets)
    for node in editing.dicts_in(datasets):
        node.update({"times": 1} if "times" in node else {})

    stock_sides = editing.sides(datasets[1])
    if stock_sides and "SSD" not in repr(config["model"]):  # its anchors are made for one size
        factor = sizing.image_factor(table, stock_sides, on_cpu)
        editing.scale_images(editing.sized_parts(config, datasets), factor)
    if on_cpu and config["model"].get("type") == "SOLOv2":
        head = config["model"]["mask_head"]
        head["num_grids"] = sizing.grids(table, head["num_grids"])
    workers = 1 if on_cpu else max(1, min(_MOST_WORKERS, own_cores() // job.ranks - 1))
    dialect.set_loaders(config, job.batch_size, workers)

    is_quick, backbone_share = model in presets.QUICK, 1.0
    if model == "solov2-tiny":
        _vary_images(datasets[0]["pipeline"])
    if is_quick and job.is_pretrained:
        config["model"]["backbone"]["frozen_stages"], backbone_share = 2, _QUICK_BACKBONE_SHARE
    optimizer = dict(type="AdamW", lr=sizing.learning_rate(job.images_a_step, is_quick), weight_decay=0.05)
    dialect.set_optimizer(config, optimizer, clip_norm=10, backbone_share=backbone_share)
    if is_quick and on_cpu:
        pixels = sizing.pixels(table, editing.sides(datasets[1]))
        epochs = sizing.quick_epochs(job.images, job.images_a_step, job.ranks, pixels, job.has_avx512)
    else:
        epochs = sizing.usual_epochs(job.images, job.images_a_step, on_cpu)
    schedule = sizing.schedule(job.images, job.images_a_step, job.epochs or epochs)
    former = dialect.duration(config)
    dialect.set_schedule(config, schedule)
    if former.in_epochs:
        editing.scale_epochs(config.get("custom_hooks"), former.length, schedule.epochs)
    if config["model"].get("type") in ("SOLO", "SOLOv2"):  # they predict no boxes
        dialect.set_metrics(config, ["segm"])
    dialect.keep_best(config)
    return draft


def start_from(config: ConfigDict, weights: str | None, detector: str | None) -> None:
    """A whole detector's weights, or a backbone's."""
    stock = (config["model"].get("backbone", {}).get("init_cfg") or {}).get("checkpoint")
    name = detector or weights or _HUB_RESNETS.get(stock or "")
    name = os.path.realpath(name) if name and os.path.isfile(name) else name
    if detector:
        config["load_from"] = name
    if name:
        editing.set_backbone_weights(config["model"], None if detector or name == "none" else name)


def _vary_images(pipeline: list[ConfigDict]) -> None:
    """Or the grids learn by heart where a small dataset's objects are. A box model gains nothing by a crop."""
    crop = dict(crop_type="relative_range", crop_size=(0.6, 0.6), allow_negative_crop=True, recompute_bbox=True)
    place = [step["type"] for step in pipeline].index("RandomFlip")
    pipeline[place:place] = [dict(type="RandomCrop", **crop), dict(type="YOLOXHSVRandomAug")]


def _drop_semantic_branch(model: Any, datasets: list[Any]) -> None:
    """An export has instances only. mmdet ships HTC without this branch too."""
    model["roi_head"].update(semantic_head=None, semantic_roi_extractor=None)
    for dataset in editing.leaf_datasets(datasets):
        dataset["pipeline"] = [step for step in dataset["pipeline"] if step["type"] != "SegRescale"]
        for step in dataset["pipeline"]:
            step.pop("with_seg", None)
            if "gt_semantic_seg" in step.get("keys", ()):
                step["keys"].remove("gt_semantic_seg")

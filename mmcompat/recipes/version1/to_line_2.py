"""A 1.x config as mmdet 2.x has it."""

from __future__ import annotations

from typing import Any

from mmcompat.recipes.editing import dicts_in, leaf_datasets
from mmcompat.recipes.version1 import Notes, rename
from mmcompat.recipes.version1.model import translate_model


def translate(config: dict[str, Any], classes: tuple[str, ...] | None, notes: Notes) -> dict[str, Any]:
    model = translate_model(config, notes)
    rename(config["data"], imgs_per_gpu="samples_per_gpu")
    for dataset in leaf_datasets(
        [config["data"][split] for split in ("train", "val", "test") if split in config["data"]]
    ):
        if classes:
            dataset["classes"] = classes
    for step in dicts_in(config["data"]):
        if step.get("type") == "Pad":
            notes.leave_out(step, "pad_val", "Pad's ", 0)
    has_masks = "mask_head" in model or "mask_head" in model["roi_head"]
    metrics = ["bbox"] * ("roi_head" in model) + ["segm"] * has_masks
    config["evaluation"] = {"interval": 1, "metric": metrics, **config.get("evaluation", {})}
    config["runner"] = dict(type="EpochBasedRunner", max_epochs=config.pop("total_epochs"))
    # The launcher decides the devices. The rest are variables whose values stand where they were used.
    for key in (
        "device_ids",
        "gpus",
        "dataset_type",
        "data_root",
        "img_norm_cfg",
        "train_pipeline",
        "test_pipeline",
        "conv_cfg",
        "norm_cfg",
    ):
        config.pop(key, None)
    return dict(model=model, **config)

"""The `ConfigDialect` of mmengine."""

from __future__ import annotations

import os
from typing import Any, Sequence

from mmcompat.interfaces import Config, ConfigDict, Data, Duration, RateChange, Schedule
from mmcompat.recipes import editing

_TOP_LEVEL = """model data_preprocessor train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg
val_evaluator test_evaluator optim_wrapper param_scheduler auto_scale_lr default_hooks custom_hooks load_from resume
work_dir launcher env_cfg log_processor log_level visualizer default_scope randomness experiment_name tta_model
tta_pipeline runner_type model_wrapper_cfg find_unused_parameters sync_bn compile activation_checkpointing
efficient_conv_bn_eval custom_imports mmcompat_cfg"""


def dataset_of(config: Config, split: str) -> Any:
    return (config.get(f"{split}_dataloader") or {}).get("dataset")


def saving(config: Config) -> ConfigDict:
    return (config.get("default_hooks") or {}).get("checkpoint") or {}


def point_at(config: ConfigDict, data: Data) -> None:
    for name in ("train", "val", "test"):
        split = getattr(data, name)
        for dataset in editing.leaf_datasets(dataset_of(config, name) or []):
            prefix = dict(img=os.path.join(split.images, ""))
            if "seg" in dataset.get("data_prefix", {}):
                prefix["seg"] = os.path.join(split.maps, "") if split.maps else ""
            dataset.update(metainfo=dict(classes=data.classes), data_root="", ann_file=split.annotations)
            dataset["data_prefix"] = prefix
        for metric in editing.dicts_in(config.get(f"{name}_evaluator")):
            if "ann_file" in metric:
                metric["ann_file"] = split.annotations
            if "seg_prefix" in metric:
                metric["seg_prefix"] = split.maps


def set_loaders(config: ConfigDict, batch_size: int, workers: int) -> None:
    config["train_dataloader"]["batch_size"] = batch_size
    for split in ("train", "val", "test"):
        if config.get(f"{split}_dataloader"):
            config[f"{split}_dataloader"].update(num_workers=workers, persistent_workers=workers > 0)
            if not workers:  # torch refuses it then
                config[f"{split}_dataloader"].pop("prefetch_factor", None)


def set_optimizer(config: ConfigDict, optimizer: ConfigDict, clip_norm: float, backbone_share: float = 1) -> None:
    config["optim_wrapper"] = dict(type="OptimWrapper", optimizer=optimizer, clip_grad=dict(max_norm=clip_norm))
    config["optim_wrapper"].update(editing.backbone_rate(backbone_share))


def set_schedule(config: ConfigDict, schedule: Schedule) -> None:
    config["train_cfg"] = dict(
        type="EpochBasedTrainLoop", max_epochs=schedule.epochs, val_interval=schedule.evaluate_every
    )
    config["param_scheduler"] = [
        dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=max(2, schedule.warmup_iterations)),
        dict(type="CosineAnnealingLR", eta_min_ratio=0.01, end=schedule.epochs, convert_to_iter_based=True),
    ]
    if config["train_dataloader"].get("sampler", {}).get("type") == "InfiniteSampler":
        config["train_dataloader"]["sampler"] = dict(type="DefaultSampler", shuffle=True)
    config.setdefault("log_processor", {})["by_epoch"] = True
    config["default_hooks"]["checkpoint"].update(by_epoch=True, interval=schedule.evaluate_every, max_keep_ckpts=2)
    config["default_hooks"]["logger"]["interval"] = schedule.log_every


def set_metrics(config: ConfigDict, metrics: list[str]) -> None:
    for split in ("val", "test"):
        config[f"{split}_evaluator"]["metric"] = metrics


def keep_best(config: ConfigDict) -> None:
    metrics = [each for each in editing.dicts_in(config["val_evaluator"]) if each.get("type") == "CocoMetric"]
    kinds = [kind for kind in ("segm", "bbox") for each in metrics if kind in each.get("metric", "bbox")]
    saving(config).update({"save_best": f"coco/{kinds[0]}_mAP"} if kinds else {})


def keeps_best(config: Config) -> bool:
    return bool(saving(config).get("save_best"))


def classes(config: Config) -> Sequence[str] | None:
    return (editing.leaf_datasets(dataset_of(config, "test") or {})[0].get("metainfo") or {}).get("classes")


def seed_flags(seed: int) -> list[str]:
    return ["--cfg-options", f"randomness.seed={seed}"]


def result_file_flags(prefix: str) -> list[str]:
    return ["--cfg-options", f"test_evaluator.outfile_prefix={prefix}"]


def default_test_flags(config: Config, given: list[str]) -> list[str]:
    return []


def duration(config: Config) -> Duration:
    loop, save_every = config["train_cfg"], saving(config).get("interval", 1)
    in_epochs = loop.get("max_epochs") is not None
    length, every = loop["max_epochs" if in_epochs else "max_iters"], loop.get("val_interval", 1)
    first = max(loop.get("val_begin", 1), min(every, length))  # it always evaluates at the end
    return Duration(length, in_epochs, every, save_every, first)


def rate_changes(config: Config) -> list[RateChange]:
    changes, schedulers = [], [node for node in editing.dicts_in(config.get("param_scheduler")) if "type" in node]
    for place, scheduler in enumerate(schedulers):
        key, kind, in_epochs = f"param_scheduler[{place}]", str(scheduler["type"]), scheduler.get("by_epoch", True)
        changes += [RateChange(f"{key}.milestones", "step", at, in_epochs) for at in scheduler.get("milestones", ())]
        if "Warmup" in kind or (
            "LinearLR" in kind and scheduler.get("start_factor", 1 / 3) < scheduler.get("end_factor", 1)
        ):
            changes.append(RateChange(f"{key}.end", "warm-up", scheduler.get("end", 0), in_epochs))
        elif scheduler is schedulers[-1] and "end" in scheduler and ("CosineAnnealingLR" in kind or "PolyLR" in kind):
            changes.append(RateChange(f"{key}.end", "decay", scheduler["end"], in_epochs))
    return changes


def known_keys() -> Sequence[str]:
    return _TOP_LEVEL.split()


def resume_flags() -> list[str]:
    return ["--resume"]


def write_only_to_work_dir(config: ConfigDict) -> None:
    """And start afresh."""
    if config.get("resume"):
        config.update(resume=False, load_from=None)
    config["default_hooks"]["checkpoint"] = dict(type="CheckpointHook")
    if config.get("visualizer"):
        config["visualizer"]["vis_backends"] = [dict(type="LocalVisBackend")]
    for metric in editing.dicts_in(config.get("val_evaluator")):
        if metric.get("outfile_prefix"):
            metric.update(outfile_prefix=None, format_only=False)

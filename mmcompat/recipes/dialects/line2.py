"""The `ConfigDialect` of mmcv 1.x."""

from __future__ import annotations

import os
from typing import Any, Sequence

from mmcompat.interfaces import Config, ConfigDict, Data, Duration, RateChange, Schedule
from mmcompat.recipes import editing
from mmcompat.versions import satisfied

_TOP_LEVEL = """model train_cfg test_cfg data evaluation optimizer optimizer_config lr_config momentum_config runner
total_epochs workflow checkpoint_config log_config custom_hooks fp16 auto_scale_lr load_from resume_from auto_resume
work_dir log_level dist_params find_unused_parameters cudnn_benchmark opencv_num_threads mp_start_method gpu_ids seed
device custom_imports mmcompat_cfg"""


def dataset_of(config: Config, split: str) -> Any:
    return config.get("data", {}).get(split)


def saving(config: Config) -> ConfigDict:
    return config.get("checkpoint_config") or {}


def point_at(config: ConfigDict, data: Data) -> None:
    for name in ("train", "val", "test"):
        split = getattr(data, name)
        for dataset in editing.leaf_datasets(dataset_of(config, name)):
            dataset.update(classes=data.classes, ann_file=split.annotations, img_prefix=os.path.join(split.images, ""))
            if dataset.get("seg_prefix"):
                dataset["seg_prefix"] = split.maps and os.path.join(split.maps, "")


def set_loaders(config: ConfigDict, batch_size: int, workers: int) -> None:
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        config["data"].pop(key, None)
    config["data"].update(samples_per_gpu=batch_size, workers_per_gpu=workers, persistent_workers=workers > 0)


def set_optimizer(config: ConfigDict, optimizer: ConfigDict, clip_norm: float, backbone_share: float = 1) -> None:
    optimizer = dict(optimizer, **editing.backbone_rate(backbone_share))
    config.update(optimizer=optimizer, optimizer_config=dict(grad_clip=dict(max_norm=clip_norm)))


def set_schedule(config: ConfigDict, schedule: Schedule) -> None:
    config["runner"] = dict(type="EpochBasedRunner", max_epochs=schedule.epochs)
    if "total_epochs" in config:
        config["total_epochs"] = schedule.epochs
    warmup = dict(warmup="linear", warmup_iters=schedule.warmup_iterations, warmup_ratio=0.01)
    config["lr_config"] = dict(policy="CosineAnnealing", by_epoch=False, min_lr_ratio=0.01, **warmup)
    config.setdefault("evaluation", {}).pop("dynamic_intervals", None)
    config["evaluation"]["interval"] = schedule.evaluate_every
    config["checkpoint_config"] = dict(interval=schedule.evaluate_every, max_keep_ckpts=2)
    config["log_config"]["interval"] = schedule.log_every


def set_metrics(config: ConfigDict, metrics: list[str]) -> None:
    config["evaluation"]["metric"] = metrics


def keep_best(config: ConfigDict) -> None:
    kinds = [kind for kind in ("segm", "bbox") if kind in config["evaluation"].get("metric", "bbox")]
    config["evaluation"].update({"save_best": f"{kinds[0]}_mAP"} if kinds else {})


def keeps_best(config: Config) -> bool:
    return bool((config.get("evaluation") or {}).get("save_best"))


def classes(config: Config) -> Sequence[str] | None:
    named = editing.leaf_datasets(dataset_of(config, "test") or {})[0].get("classes")
    return named if isinstance(named, (list, tuple)) else None


def seed_flags(seed: int) -> list[str]:
    return ["--seed", str(seed)]


def result_file_flags(prefix: str) -> list[str]:
    return ["--eval-options", f"jsonfile_prefix={prefix}"]


def default_test_flags(config: Config, given: list[str]) -> list[str]:
    """This line's `tools/test.py` refuses to start without being told what to do. Default to the config's metric."""
    if {"--eval", "--format-only", "--out"} & {flag.partition("=")[0] for flag in given}:
        return []
    metric = config.get("evaluation", {}).get("metric", "bbox")
    return ["--eval", *([metric] if isinstance(metric, str) else metric)]


def duration(config: Config) -> Duration:
    runner = config.get("runner") or dict(max_epochs=config.get("total_epochs"))
    in_epochs = runner.get("max_epochs") is not None
    evaluate_every, save_every = [
        (config.get(key) or {}).get("interval", 1) for key in ("evaluation", "checkpoint_config")
    ]
    return Duration(
        runner["max_epochs" if in_epochs else "max_iters"],
        in_epochs,
        evaluate_every,
        save_every,
        (config.get("evaluation") or {}).get("start"),
    )


def rate_changes(config: Config) -> list[RateChange]:
    rates = config.get("lr_config") or {}
    steps = rates["step"] if isinstance(rates.get("step"), (list, tuple)) else []
    in_epochs = rates.get("by_epoch", duration(config).in_epochs)
    changes = [RateChange("lr_config.step", "step", at, in_epochs) for at in steps]
    if rates.get("warmup"):
        changes.append(
            RateChange(
                "lr_config.warmup_iters", "warm-up", rates.get("warmup_iters", 0), rates.get("warmup_by_epoch", False)
            )
        )
    return changes


def known_keys() -> Sequence[str]:
    return _TOP_LEVEL.split()


def resume_flags() -> list[str]:
    return ["--cfg-options", "auto_resume=True"] if satisfied("mmdet<2.21") else ["--auto-resume"]


def write_only_to_work_dir(config: ConfigDict) -> None:
    """And start afresh. `set_schedule` replaces the checkpoints' own folder."""
    config.update(resume_from=None, auto_resume=False)
    config["log_config"]["hooks"] = [dict(type="TextLoggerHook")]
    for key in ("out_dir", "jsonfile_prefix", "start"):
        config.setdefault("evaluation", {}).pop(key, None)

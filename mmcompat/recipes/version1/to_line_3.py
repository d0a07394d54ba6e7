"""A migrated config, carried on from mmdet 2.x's form to 3.x's."""

from __future__ import annotations

from typing import Any

from mmcompat.recipes.editing import dicts_in, leaf_datasets
from mmcompat.recipes.version1 import Notes, rename

_PACKING = ("DefaultFormatBundle", "ImageToTensor", "Collect")
_SAME_STEPS = (
    "LoadImageFromFile",
    "LoadAnnotations",
    "PhotoMetricDistortion",
    "Expand",
    "MinIoURandomCrop",
    "RandomCrop",
)
_TEST_META = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")


def translate(old: dict[str, Any], notes: Notes) -> dict[str, Any]:
    model, data, evaluation = old.pop("model"), old.pop("data"), old.pop("evaluation")
    preprocessor = model["data_preprocessor"] = dict(type="DetDataPreprocessor", pad_mask="mask_head" in model)
    new: dict[str, Any] = dict(default_scope="mmdet", model=model)
    metric, interval = evaluation.pop("metric"), evaluation.pop("interval")
    batch_size, workers = data.pop("samples_per_gpu"), data.pop("workers_per_gpu")
    for split in ("train", "val", "test"):
        dataset = data.pop(split)
        for leaf in leaf_datasets(dataset):
            _dataset(leaf, split == "train", model, notes)
        loader = dict(batch_size=1, num_workers=workers, sampler=dict(type="DefaultSampler", shuffle=split == "train"))
        new[f"{split}_dataloader"] = dict(
            loader, dataset=dict(type="ConcatDataset", datasets=dataset) if isinstance(dataset, list) else dataset
        )
        if split != "train":
            new[f"{split}_evaluator"] = dict(
                type="CocoMetric", ann_file=leaf_datasets(dataset)[0]["ann_file"], metric=metric
            )
            new[f"{split}_cfg"] = dict(type=f"{split.title()}Loop")
    new["train_dataloader"].update(batch_size=batch_size, batch_sampler=dict(type="AspectRatioBatchSampler"))
    preprocessor["pad_seg"] = "semantic_head" in model.get("roi_head", {})

    epochs = old.pop("runner")["max_epochs"]
    new["train_cfg"] = dict(type="EpochBasedTrainLoop", max_epochs=epochs, val_interval=interval)
    new["optim_wrapper"] = _optimizer(old, notes)
    new["param_scheduler"] = _schedulers(old.pop("lr_config"), epochs, notes)
    new.update(_runtime(old, notes))
    for where, rest in (("data.", data), ("evaluation.", evaluation), ("", old)):
        _name_the_rest(rest, where, notes)
    return new


def _name_the_rest(node: dict[str, Any], where: str, notes: Notes) -> None:
    for key in list(node):
        notes.leave_out(node, key, where, None)


def _dataset(dataset: dict[str, Any], training: bool, model: dict[str, Any], notes: Notes) -> None:
    dataset["data_prefix"] = {
        key: dataset.pop(f"{key}_prefix") for key in ("img", "seg") if dataset.get(f"{key}_prefix")
    }
    dataset.pop("seg_prefix", None)
    if "classes" in dataset:
        dataset["metainfo"] = dict(classes=dataset.pop("classes"))
    drops_empty = dataset.pop("filter_empty_gt", True)
    dataset.update(
        dict(filter_cfg=dict(filter_empty_gt=drops_empty, min_size=32)) if training else dict(test_mode=True)
    )
    steps = [new for step in dataset["pipeline"] for new in _steps(step, model, notes)]
    dataset["pipeline"] = [*steps, dict(type="PackDetInputs", **({} if training else dict(meta_keys=_TEST_META)))]


def _steps(step: dict[str, Any], model: dict[str, Any], notes: Notes) -> list[dict[str, Any]]:
    kind, preprocessor = step["type"], model["data_preprocessor"]
    if kind == "MultiScaleFlipAug":
        scales = step["img_scale"] if isinstance(step["img_scale"], list) else [step["img_scale"]]
        if step.get("flip") or len(scales) > 1:
            notes.left_out.append(f"test-time augmentation, flip={step.get('flip')} at {scales}: use `test --tta`")
        inner = [
            dict(s, img_scale=scales[0]) if s["type"] == "Resize" else s
            for s in step["transforms"]
            if s["type"] != "RandomFlip"
        ]
        return [new for each in inner for new in _steps(each, model, notes)]
    if kind == "Resize":
        return [_resize(step)]
    if kind == "RandomFlip":
        rename(step, flip_ratio="prob")
        return [step] if step.get("prob") else []
    if kind == "Normalize":
        preprocessor.update(mean=step["mean"], std=step["std"], bgr_to_rgb=step.get("to_rgb", True))
    elif kind == "Pad" and step.get("size_divisor"):
        preprocessor["pad_size_divisor"] = step["size_divisor"]
    elif kind == "Pad":
        return [dict(step, size=tuple(step["size"][::-1]))]
    elif kind == "SegRescale":
        for head in (node for node in dicts_in(model) if node.get("type") == "FusedSemanticHead"):
            head["seg_scale_factor"] = step["scale_factor"]
    elif kind == "RandomCrop":
        return [dict(step, crop_size=tuple(step["crop_size"][::-1]))]
    elif kind not in _PACKING:
        if kind not in _SAME_STEPS:
            notes.differs(f"The transform {kind} is kept as written. Check its arguments against mmdet 3.x's.")
        return [step]
    return []


def _resize(step: dict[str, Any]) -> dict[str, Any]:
    scale, keep_ratio = step["img_scale"], step.get("keep_ratio", True)
    scales = scale if isinstance(scale, list) else [scale]
    if step.get("ratio_range"):
        return dict(type="RandomResize", scale=scales[0], ratio_range=step["ratio_range"], keep_ratio=keep_ratio)
    if len(scales) == 1:
        return dict(type="Resize", scale=scales[0], keep_ratio=keep_ratio)
    if step.get("multiscale_mode", "range") == "range":
        return dict(type="RandomResize", scale=scales, keep_ratio=keep_ratio)
    return dict(type="RandomChoiceResize", scales=scales, keep_ratio=keep_ratio)


def _optimizer(old: dict[str, Any], notes: Notes) -> dict[str, Any]:
    optimizer, hook, fp16 = old.pop("optimizer"), old.pop("optimizer_config", None) or {}, old.pop("fp16", None)
    wrapper = dict(type="OptimWrapper") if fp16 is None else dict(fp16, type="AmpOptimWrapper")
    if "paramwise_options" in optimizer:
        wrapper["paramwise_cfg"] = optimizer.pop("paramwise_options")
    wrapper.update(optimizer=optimizer, clip_grad=hook.pop("grad_clip", None))
    _name_the_rest(hook, "optimizer_config.", notes)
    return wrapper


def _schedulers(old: dict[str, Any], epochs: int, notes: Notes) -> list[dict[str, Any]]:
    schedulers = []
    if old.get("warmup") in ("linear", "constant"):
        kind, factor = dict(linear=("LinearLR", "start_factor"), constant=("ConstantLR", "factor"))[old.pop("warmup")]
        schedulers.append(
            {"type": kind, factor: old.pop("warmup_ratio", 0.1), "by_epoch": False, "end": old.pop("warmup_iters")}
        )
    policy, by_epoch = old.get("policy", "").lower(), old.pop("by_epoch", True)
    if policy == "step":
        step = old.pop("step")
        when = (
            dict(type="StepLR", step_size=step) if isinstance(step, int) else dict(type="MultiStepLR", milestones=step)
        )
        schedulers.append(dict(when, gamma=old.pop("gamma", 0.1), by_epoch=by_epoch))
    elif policy == "cosine":
        schedulers.append(
            dict(
                type="CosineAnnealingLR",
                eta_min=old.pop("target_lr", 0),
                end=epochs,
                convert_to_iter_based=not by_epoch,
            )
        )
    if policy in ("step", "cosine", "fixed"):
        del old["policy"]
    _name_the_rest(old, "lr_config.", notes)
    return schedulers


def _runtime(old: dict[str, Any], notes: Notes) -> dict[str, Any]:
    logging = old.pop("log_config")
    backends = dict(
        TextLoggerHook="LocalVisBackend",
        TensorboardLoggerHook="TensorboardVisBackend",
        WandbLoggerHook="WandbVisBackend",
    )
    notes.left_out += [
        f"log_config.hooks: {hook}" for hook in logging["hooks"] if hook["type"] not in backends or len(hook) > 1
    ]
    runtime = dict(
        default_hooks=dict(
            logger=dict(type="LoggerHook", interval=logging["interval"]),
            checkpoint=dict(old.pop("checkpoint_config"), type="CheckpointHook"),
            visualization=dict(type="DetVisualizationHook"),
        ),
        visualizer=dict(
            type="DetLocalVisualizer",
            vis_backends=[dict(type=backends[h["type"]]) for h in logging["hooks"] if h["type"] in backends],
        ),
        env_cfg=dict(
            cudnn_benchmark=old.pop("cudnn_benchmark", False), dist_cfg=old.pop("dist_params", dict(backend="nccl"))
        ),
    )
    notes.leave_out(old, "workflow", "", [("train", 1)])
    if old.get("resume_from"):
        old.update(load_from=old.pop("resume_from"), resume=True)
    kept = ("log_level", "work_dir", "load_from", "resume", "find_unused_parameters", "custom_imports", "mmcompat_cfg")
    return dict(runtime, **{key: old.pop(key) for key in kept if key in old})

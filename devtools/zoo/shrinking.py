"""A shipped config made small: its data, image size, RoI counts, schedule and initial weights."""

from __future__ import annotations

import re
from typing import Any

from devtools.installed import LINE, dialect, draft_over
from devtools.zoo import formats, sisters
from devtools.zoo.sisters import NoData
from mmcompat.interfaces import Data, Schedule, Split
from mmcompat.recipes import editing

SIDE = 128
LARGE_SIDE = 384  # at which the smallest map has 3 x 3 pixels
_COUNTS = dict(num=32, max_per_img=50, nms_pre=200)


def point_at(config: Any, data: Data, library: str = "mmdet") -> None:
    """Only what a user has to change: the data and the number of classes."""
    if not dialect.dataset_of(config, "train"):
        raise NoData("it has nothing to train")
    if library != "mmdet":
        return sisters.point_at(library, config, data)
    model = config["model"]
    datasets = [dialect.dataset_of(config, name) for name in ("train", "val", "test")]
    dialect.point_at(config, data)
    if "ODVG" not in repr(datasets):  # whose labels are places in a prompt
        editing.set_num_classes(model, len(data.classes))
    for name, node in zip(("train", "val", "test"), datasets):
        for dataset in editing.leaf_datasets(node or []):
            _in_its_own_format(config, dataset, getattr(data, name), data.classes)
    if isinstance(model.get("teacher_config"), str):  # named relative to mmdet's repository
        teacher = draft_over(model["teacher_config"].replace("configs/", "")).settings["model"]
        editing.set_num_classes(teacher, len(data.classes))
        editing.set_backbone_weights(teacher, None)
        model["teacher_config"] = dict(model=teacher)


def shrink(config: Any, data: Data, side: int = SIDE, library: str = "mmdet") -> None:
    point_at(config, data, library)
    model, datasets = config["model"], [dialect.dataset_of(config, name) for name in ("train", "val", "test")]
    if library == "mmseg":  # its models name the size of their crops
        side *= 4 if "LRASPP" in repr(model) else 1  # it pools 49 pixels of its smallest map
        editing.scale_images([datasets, model], side / min(editing.sides(datasets[0])), side)
    elif library in ("mmdet", "mmrotate", "mmyolo") and not re.search("SSD|BaseReID", repr(model)):  # made for one size
        factor = side / max(editing.sides(datasets[1]) or editing.sides(datasets[0]) or [SIDE])
        editing.scale_images(editing.sized_parts(config, datasets), factor, side)
    for node in editing.dicts_in(config):
        node.update({key: 1 for key in ("times",) if key in node})
        if isinstance(node.get("init_cfg"), dict) and "checkpoint" in node["init_cfg"]:
            node["init_cfg"] = None
        node.update(
            {key: None for key in ("pretrained", "teacher_ckpt", "load_from") if isinstance(node.get(key), str)}
        )
        if isinstance(node.get("lr"), float):  # random weights do not stand a trained model's rate
            node["lr"] = 1e-6
    for node in editing.dicts_in(
        [node.get(key) for node in editing.dicts_in(model) for key in ("train_cfg", "test_cfg")]
    ):
        if "num_proposals" not in repr(model):  # learnt proposals, which these counts must equal
            node.update({key: min(node[key], most) for key, most in _COUNTS.items() if isinstance(node.get(key), int)})
    if model.get("type") in ("DINO", "GroundingDINO"):  # its queries are picked from the image's pixels
        model["num_queries"] = 100
    sampler = config.get("train_dataloader", {}).get("sampler", {})
    for name in ("val", "test") if library != "mmdet" else ():
        (config.get(f"{name}_dataloader") or {}).update(batch_size=1)
    dialect.set_loaders(config, batch_size=2, workers=0)
    if model.get("type") == "BaseReID":  # whose sample is a batch
        config["train_dataloader"]["batch_size"] = 1
    if "source_ratio" in sampler:  # semi-supervised, and counted in iterations
        sampler.update(batch_size=2, source_ratio=[1, 1])
        config["train_cfg"].update(max_iters=2, val_interval=2)
        config["default_hooks"]["logger"]["interval"] = 1
    else:
        config.get("train_dataloader", {}).update(
            {"sampler": dict(type="DefaultSampler")} if "Aug" in str(sampler) else {}
        )
        dialect.set_schedule(config, Schedule(epochs=1, warmup_iterations=2, evaluate_every=1, log_every=1))
    for name in (name for name in ("val", "test") if config.get(f"{name}_dataloader")):
        config.setdefault(f"{name}_cfg", {})  # ResNeSt's config lacks them
    dialect.write_only_to_work_dir(config)
    if LINE == 2:
        config["checkpoint_config"] = dict(interval=100, save_last=False)
    else:
        config["default_hooks"]["checkpoint"] = None


def _in_its_own_format(config: Any, dataset: Any, split: Split, classes: tuple[str, ...]) -> None:
    kind = dataset.get("type", "")
    if dataset.get("proposal_file"):
        dataset["proposal_file"] = formats.proposals(split)
    if kind in ("VOCDataset", "WIDERFaceDataset"):
        dataset["ann_file"], root = formats.voc(split, classes)
        prefix = {"sub_data_root" if kind == "VOCDataset" else "img": root}
        dataset.update(dict(img_prefix=root) if LINE == 2 else dict(data_prefix=prefix))
    elif kind == "OpenImagesDataset":
        dataset.update(formats.open_images(split, classes))
    elif kind == "V3DetDataset":
        dataset["label_file"] = formats.class_list(split, classes)
    elif kind == "CrowdHumanDataset":
        dataset.update(ann_file=formats.crowdhuman(split), metainfo=dict(classes=("person",)), data_root=split.images)
        config["val_evaluator"]["ann_file"] = dataset["ann_file"]
        editing.set_num_classes(config["model"], 1)
    elif kind in ("YouTubeVISDataset", "MOTChallengeDataset"):
        dataset.update(ann_file=formats.videos(split), data_prefix=dict(img_path=split.images))
        for metric in editing.dicts_in(config["val_evaluator"]):
            metric.update({"ann_file": None} if "ann_file" in metric else {})
    elif kind.startswith("LVIS"):
        dataset["ann_file"] = formats.lvis(split)
        _score_on(config, split, dataset["ann_file"])
    elif kind == "CocoPanopticDataset":
        _panoptic(config, dataset, split, classes)
    elif kind == "ODVGDataset":
        dataset.update(formats.grounding(split, classes), data_root="")
    elif kind == "ReIDDataset":
        dataset.update(ann_file=formats.labelled_images(split, 2), data_prefix=dict(img_path=split.images))
        (dataset["triplet_sampler"] or {}).update(num_ids=2)
        config["val_evaluator"]["metric_options"] = dict(rank_list=[1], max_rank=1)
    elif kind == "DSDLDetDataset":
        raise NoData(f"the script makes no data for {kind}")


def _score_on(config: Any, split: Split, file: str, **more: str) -> None:
    for metric in editing.dicts_in([config.get("val_evaluator"), config.get("test_evaluator")]):
        if metric.get("ann_file") == split.annotations:
            metric.update(ann_file=file, **{key: value for key, value in more.items() if key in metric})


def _panoptic(config: Any, dataset: Any, split: Split, classes: tuple[str, ...]) -> None:
    file, maps = formats.panoptic(split)
    names = dict(classes=(*classes, "ground"), thing_classes=classes, stuff_classes=("ground",))
    if LINE == 2:
        dataset.update(ann_file=file, seg_prefix=maps, classes=names["classes"])
    else:
        dataset.update(ann_file=file, metainfo=names, data_prefix=dict(dataset["data_prefix"], seg=maps))
        _score_on(config, split, file, seg_prefix=maps)
    for node in editing.dicts_in(config["model"]):
        if "num_things_classes" in node:
            node.update(num_things_classes=len(classes), num_stuff_classes=1)
            if weights := (node.get("loss_cls") or {}).get("class_weight"):
                node["loss_cls"]["class_weight"] = weights[: len(classes) + 1] + weights[-1:]

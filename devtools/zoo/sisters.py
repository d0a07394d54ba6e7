"""The sister libraries' families, and their configs on the drawn dataset. As a script: `LIBRARY PATTERN FOLDER`."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any, Callable

from devtools.installed import LINE, dialect
from devtools.zoo import formats
from mmcompat.integrations import SISTERS
from mmcompat.interfaces import Data, Library, Split
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.drafts import ConfigDraft

LIBRARIES = {library.name: library for library in SISTERS}
_DEPTHS = {"mmpose": "*/*", "mmocr": "*/*"}  # of a family's folder
_SMALL = (
    r"[-_](xx?-?small|xxs|atto|pico|nano|n|b0|s12|a0|s0|t1|400mf|1x(?=_16)|128s?|5m)[-_.]|mit-b0",
    r"tiny|[-_]t[-_]|r18|resnet18|w18|hr18s|vgg11",
    r"small|[-_]s[-_]|r50|res(net)?50|net50|s50|net121|base",
)
_USUAL = re.compile(r"coco|in1k|cityscapes|ade|dota|icdar2015")
# Configs that are broken as shipped, need a download, or stand less well for their family.
_ODD = r"_ms\.|yoloxpose_tiny|upernet_r18_4xb4|eva-(mae|l|g)|milan_vit|^(?!eva/|milan/).*benchmarks/"
_NO_DATA = {
    "MultiModalDataPreprocessor|tokenizer": "images with text, and downloads no teacher",
    "NYUDataset": "data of this task",
}


class NoData(Exception):
    pass


def configs(library: Library) -> list[str]:
    """A small one of each family."""
    root, chosen = library.shipped("configs"), []
    for family in sorted(root.glob(_DEPTHS.get(library.name, "*"))):
        names = [str(path.relative_to(root)) for path in family.rglob("*.py")]
        names = [name for name in names if not re.search("_base_|deploy|razor/|distillation/|custom_dataset", name)]
        if names:
            chosen.append(min(names, key=_preference))
    return chosen


def family_of(library: str, name: str) -> str:
    return "/".join(name.split("/")[: 2 if library in _DEPTHS else 1])


def _preference(name: str) -> tuple[Any, ...]:
    file = name.rpartition("/")[2]
    is_odd = (
        not _USUAL.search(file)
        or bool(re.search(_ODD, name))
        or (file.startswith("r3det") and name.startswith("rotated"))
    )
    return is_odd, [not re.search(pattern, file) for pattern in _SMALL], len(name), name


def point_at(library: str, config: Any, data: Data) -> None:
    """Each split becomes one plain dataset, with its own pipeline."""
    text = repr({key: value for key, value in config.items() if key in dialect.known_keys()})
    for pattern, what in _NO_DATA.items():
        if re.search(pattern, text):
            raise NoData(f"the script makes no {what}")
    if library == "mmyolo":
        dialect.point_at(config, data)
        editing.set_num_classes(config["model"], len(data.classes))
        return
    for name in ("train", "val", "test"):
        if old := dialect.dataset_of(config, name):
            pipelines = [node["pipeline"] for node in editing.dicts_in(old) if node.get("pipeline")]
            if not pipelines:
                raise NoData(f"it has no pipeline for {name}")
            new = _DATASETS[library](config, name, getattr(data, name), data.classes)
            old.clear()
            old.update(new, pipeline=pipelines[0])
            if "LeNet" in text and not pipelines[0][0]["type"].startswith("Load"):  # MNIST holds its pixels
                pipelines[0].insert(0, dict(type="LoadImageFromFile", color_type="grayscale"))
    if "prototype" in config["model"]:  # a retriever's gallery
        config["model"]["prototype"] = dict(config["val_dataloader"], num_workers=0, persistent_workers=False)
        for metric in editing.dicts_in(config["val_evaluator"]):
            metric["topk"] = 1


def _segmentation(config: Any, name: str, split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    classes = ("background", *classes)
    editing.set_num_classes(config["model"], len(classes))
    config["model"].get("text_encoder", {}).update(dataset_name=None, vocabulary=list(classes))
    for node in editing.dicts_in(
        [
            config["model"],
            config.get("data"),
            config.get("train_dataloader"),
            config.get("val_dataloader"),
            config.get("test_dataloader"),
        ]
    ):
        node.pop("reduce_zero_label", None)
        if isinstance(weights := node.get("class_weight"), list):  # a query's last is for no object
            node["class_weight"] = weights[: len(classes)] + weights[-1:] * (weights[-1] == 0.1)
    if LINE == 2:
        return dict(type="CustomDataset", img_dir=split.images, ann_dir=split.maps, classes=classes)
    folders = dict(img_path=split.images, seg_map_path=split.maps)
    return dict(type="BaseSegDataset", data_prefix=folders, metainfo=dict(classes=classes))


def _rotated(config: Any, name: str, split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    editing.set_num_classes(config["model"], len(classes))
    folder, version = formats.dota(split, classes), config["data"][name].get("version", "oc")
    return dict(type="DOTADataset", ann_file=folder, img_prefix=folder, classes=classes, version=version)


def _classification(config: Any, name: str, split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    if "VOC" in repr(config.get(f"{name}_evaluator")):  # whose metrics also want to know what is difficult
        config[f"{name}_evaluator"] = dict(type="MultiLabelMetric")
    return dict(
        type="CustomDataset", ann_file=formats.labelled_images(split), data_prefix=split.images, classes=classes
    )


def _pose(config: Any, name: str, split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    from mmpose import datasets
    from mmpose.datasets.datasets.utils import parse_pose_metainfo

    old, model = dialect.dataset_of(config, name), config["model"]
    for key in model.keys() & {"teacher_cfg", "student_cfg"} if name == "train" else ():
        inner = ConfigDraft(LIBRARIES["mmpose"], model[key].replace("configs/", "", 1)).settings["model"]
        editing.set_backbone_weights(inner, None)
        path = Path(split.annotations).with_name(f"{key}.py")
        path.write_text(rendering.assignments(dict(model=inner)))
        model.update({key: str(path), "teacher_pretrained": None})
    if old["type"] == "Human36mDataset":
        kept = {key: value for key, value in old.items() if not key.endswith("_file")}
        return dict(kept, **formats.motion(split), data_root="", indices=8 if name == "train" else 3)
    if old["type"] == "InterHand3DDataset":
        return dict(old, **formats.hands(split), data_root="", data_prefix=dict(img=split.images))
    skeleton = old.get("metainfo") or getattr(datasets, old["type"]).METAINFO
    skeleton = skeleton or dict(from_file=f"deepfashion_{old['subset']}.py")
    file = formats.keypoints(split, parse_pose_metainfo(skeleton)["num_keypoints"])
    if name != "train":
        by_coco = config[f"{name}_evaluator"] if isinstance(config[f"{name}_evaluator"], dict) else {}
        is_coco = by_coco.get("type") == "CocoMetric"
        config[f"{name}_evaluator"] = dict(by_coco, ann_file=file) if is_coco else dict(type="EPE")
    mode = editing.leaf_datasets(old)[0].get("data_mode", "topdown")
    options = dict(data_prefix=dict(img=split.images), metainfo=skeleton, data_mode=mode, test_mode=name != "train")
    return dict(type="CocoDataset", ann_file=file, **options)


def _text(config: Any, name: str, split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    if "kie_head" in config["model"]:
        files = dict(ann_file=formats.receipts(split, classes), data_prefix=dict(img_path=split.images))
        return dict(type="WildReceiptDataset", **files, test_mode=name != "train")
    file = formats.words(split, classes)
    file = file.replace(".words.", ".word.") if "decoder" in config["model"] else file
    for threshold in {"FCENet": ["score_thr"], "TextSnake": ["min_center_region_confidence"]}.get(
        config["model"]["type"], ()
    ):
        config["model"]["det_head"]["postprocessor"][threshold] = 0.98  # or random weights keep it busy for an hour
    if config["model"]["type"] == "DRRG":  # likewise
        config["model"]["det_head"]["center_region_thr"] = 0.98
    if "decoder" in config["model"] and name != "train":
        config[f"{name}_evaluator"]["dataset_prefixes"] = ["drawn"]
    dataset = dict(type="OCRDataset", ann_file=file, data_prefix=dict(img_path=split.images), test_mode=name != "train")
    return dict(type="ConcatDataset", datasets=[dataset]) if "decoder" in config["model"] else dataset


_DATASETS: dict[str, Callable[..., dict[str, Any]]] = dict(
    mmseg=_segmentation, mmrotate=_rotated, mmpretrain=_classification, mmpose=_pose, mmocr=_text
)

if __name__ == "__main__":
    from devtools.zoo import shrinking
    from mmcompat.recipes.shapes import draw_dataset

    chosen, folder = LIBRARIES[sys.argv[1]], Path(sys.argv[3])
    draft = ConfigDraft(chosen, next(name for name in configs(chosen) if re.search(sys.argv[2], name)))
    shrinking.shrink(draft.settings, draw_dataset(folder, train_images=8, val_images=3), library=chosen.name)
    draft.write(folder / "config.py")

"""Edits that are the same on both lines."""

from __future__ import annotations

import os
from typing import Any, Iterator, Mapping

from mmcompat.recipes.model import class_heads

_SIZE_KEYS = ("img_scale", "scale", "scales", "crop_size", "size", "image_size", "img_size", "random_size_range")
_STRIDE = 32


def plain(node: Any) -> Any:
    """A deep copy in plain dicts, in which no two places share an object."""
    if isinstance(node, Mapping):
        return {key: plain(value) for key, value in node.items()}
    return type(node)(map(plain, node)) if type(node) in (list, tuple) else node


def dicts_in(node: Any) -> Iterator[Any]:
    if isinstance(node, Mapping):
        yield node
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from dicts_in(child)


def leaf_datasets(node: Any) -> list[Any]:
    """The datasets under Concat, Repeat and other wrappers."""
    if isinstance(node, (list, tuple)):
        return [leaf for child in node for leaf in leaf_datasets(child)]
    inner = node.get("datasets") or node.get("dataset")
    return leaf_datasets(inner) if inner else [node]


def annotation_files(dataset: Any) -> list[str]:
    named = dataset.get("ann_file") or []
    root = dataset.get("data_root") or ""
    return [os.path.join(root, name) for name in ([named] if isinstance(named, (str, os.PathLike)) else named)]


def set_num_classes(model: Any, count: int) -> None:
    for _, head in class_heads(model):
        head["num_classes"] = count
    # Mask2Former weighs each class's loss, and the background's last.
    for node in dicts_in(model):
        if "num_things_classes" in node and not node.get("num_stuff_classes"):
            node["num_things_classes"] = count
            weights = (node.get("loss_cls") or {}).get("class_weight")
            if weights:
                node["loss_cls"]["class_weight"] = [weights[0]] * count + weights[-1:]


def set_backbone_weights(model: Any, checkpoint: str | None) -> None:
    """For every backbone: DetectoRS has a second one in its neck."""
    for node in list(dicts_in(model)):
        if "rfp_backbone" in node:
            node["rfp_backbone"]["pretrained"] = checkpoint
        elif node is model and isinstance(node.get("pretrained"), str):
            node["pretrained"] = None
        if isinstance(node.get("backbone"), dict):
            node["backbone"]["init_cfg"] = checkpoint and dict(type="Pretrained", checkpoint=checkpoint)


def sides(pipeline: Any) -> list[int]:
    """Of every image size that it names."""
    return [side for step, key in _sizes(pipeline) for side in _numbers(step[key])]


def scale_images(pipelines: Any, factor: float, smallest: int = 96) -> None:
    def scaled(size: Any) -> Any:
        if isinstance(size, (list, tuple)):
            return type(size)(map(scaled, size))
        return max(smallest, round(size * factor / _STRIDE) * _STRIDE)

    for step, key in list(_sizes(pipelines)):
        step[key] = scaled(step[key])
        if isinstance(step[key], list) and isinstance(step[key][0], tuple):
            step[key] = step[key] if len(step[key]) <= 2 else list(dict.fromkeys(step[key]))
        if step.get("type") == "RandomAffine":
            step["border"] = tuple(-scaled(-2 * side) // 2 if side else 0 for side in step.get("border", (0, 0)))


def _sizes(pipelines: Any) -> Iterator[tuple[Any, str]]:
    for step in dicts_in(pipelines):
        for key in _SIZE_KEYS:
            # Small numbers under these keys are ratios.
            if step.get(key) and min(_numbers(step[key]), default=0) >= _STRIDE:
                yield step, key


def _numbers(value: Any) -> Iterator[int]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int):
        yield value

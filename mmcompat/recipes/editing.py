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
    return (each for _, each in dicts_by_key(node))


def dicts_by_key(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Outermost first, each with its place, such as 'model.roi_head.bbox_head[0]'."""
    if isinstance(node, Mapping):
        yield key, node
        for name, child in node.items():
            yield from dicts_by_key(child, f"{key}.{name}".lstrip("."))
    elif isinstance(node, (list, tuple)):
        for index, child in enumerate(node):
            yield from dicts_by_key(child, f"{key}[{index}]")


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


def backbone_rate(share: float) -> dict[str, Any]:
    return {} if share == 1 else dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=share))))


def sides(pipeline: Any) -> list[int]:
    """Of every image size that it names."""
    return [side for step, key in _sizes(pipeline) for side in _numbers(step[key])]


def sized_parts(config: Any, datasets: Any) -> list[Any]:
    """Everything that names the size of images."""
    model = config["model"]
    return [datasets, config.get("custom_hooks"), model if "input_size" in model else model.get("data_preprocessor")]


def scale_images(pipelines: Any, factor: float, smallest: int = 96) -> None:
    def scaled(size: Any) -> Any:
        if isinstance(size, (list, tuple)):
            return type(size)(map(scaled, size))
        return max(smallest, round(size * factor / _STRIDE) * _STRIDE)

    for step, key in list(_sizes(pipelines)):
        step[key] = scaled(step[key])
        if isinstance(step[key], list) and isinstance(step[key][0], tuple):
            step[key] = step[key] if len(step[key]) <= 2 else list(dict.fromkeys(step[key]))
    for step in dicts_in(pipelines):
        if step.get("border") and str(step.get("type")).endswith("RandomAffine"):  # it crops a mosaic to one image
            step["border"] = tuple(
                -scaled(-2 * side) // 2 if side < 0 else round(side * factor) for side in step["border"]
            )
        if step.get("type") == "YOLOX" and "input_size" in step:  # on 2.x it resizes batches itself, in strides
            step["input_size"], stride = scaled(step["input_size"]), step.get("size_multiplier", _STRIDE)
            step["random_size_range"] = tuple(
                scaled(n * stride) // stride for n in step.get("random_size_range", (15, 25))
            )


def scale_epochs(hooks: Any, former: int, epochs: int) -> None:
    """Hooks that change the training for its last epochs do so for the same share of a new schedule."""
    for hook in dicts_in(hooks):
        if "num_last_epochs" in hook:  # the switch comes one epoch before these
            hook["num_last_epochs"] = round(hook["num_last_epochs"] * epochs / former)
        if "switch_epoch" in hook:
            hook["switch_epoch"] = min(round(hook["switch_epoch"] * epochs / former), max(1, epochs - 1))


def _sizes(pipelines: Any) -> Iterator[tuple[Any, str]]:
    for step in dicts_in(pipelines):
        for key in _SIZE_KEYS:
            # Small numbers under these keys are ratios.
            if step.get(key) and step.get("type") != "YOLOX" and min(_numbers(step[key]), default=0) >= _STRIDE:
                yield step, key


def _numbers(value: Any) -> Iterator[int]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int):
        yield value

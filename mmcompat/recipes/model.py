"""What a config says about its model."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

# Their `num_classes` counts something other than the dataset's classes.
_OTHER_COUNTS = ("rpn_head", "semantic_head", "backbone", "neck", "reid", "track_head", "teacher_config")


def class_heads(node: Any, path: str = "model") -> Iterator[tuple[str, Any]]:
    """Each part whose `num_classes` is the number of the dataset's instance classes, with its path."""
    if isinstance(node, Mapping):
        if isinstance(node.get("num_classes"), int) and not node.get("class_agnostic"):
            yield path, node
        for key, child in node.items():
            if key not in _OTHER_COUNTS:
                yield from class_heads(child, f"{path}.{key}")
    elif isinstance(node, (list, tuple)):
        for index, child in enumerate(node):
            yield from class_heads(child, f"{path}[{index}]")


def semantic_head(model: Any) -> Mapping[str, Any]:
    """A segmentor's, HTC's or SCNet's, which train on label maps. Empty where there is none."""
    heads = [head for _, head in class_heads(model.get("decode_head"))] if isinstance(model, Mapping) else []
    if heads:
        return {"loss_seg": dict(ignore_index=heads[0].get("ignore_index", 255)), **heads[0]}
    roi_head = model.get("roi_head") if isinstance(model, Mapping) else None
    return (roi_head.get("semantic_head") if isinstance(roi_head, Mapping) else None) or {}


def ignore_index(model: Any) -> int | None:
    """The label that the semantic loss ignores, where there is one."""
    head = semantic_head(model)
    if head.get("ignore_label"):
        return int(head["ignore_label"])
    if "loss_seg" not in head:
        return 255 if head else None
    index = head["loss_seg"].get("ignore_index")
    return -100 if index is None else int(index)  # torch's default

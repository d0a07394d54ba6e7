"""Translating configs of mmdet 1.x, as the original DetectoRS and SOLO repositories have them."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping


def is_version_1(config: Mapping[str, Any]) -> bool:
    model = config.get("model")
    if not isinstance(model, Mapping):
        return False
    heads = [model.get(name) for name in ("rpn_head", "bbox_head")]
    old_keys = ("anchor_scales", "anchor_strides", "loss_cate", "seg_feat_channels")
    has_old_head = any(isinstance(head, Mapping) and key in head for head in heads for key in old_keys)
    data = config.get("data")
    # Plugins for later versions borrow these heads' keys, but not 1.x's name for the batch size.
    return "bbox_roi_extractor" in model or (has_old_head and isinstance(data, Mapping) and "imgs_per_gpu" in data)


@dataclasses.dataclass
class Notes:
    has_weights: bool = False  # of 1.x, which the new config is to load
    differences: list[str] = dataclasses.field(default_factory=list)
    # Settings that the installed mmdet has nothing for, each with its value.
    left_out: list[str] = dataclasses.field(default_factory=list)

    def differs(self, text: str) -> None:
        if text not in self.differences:
            self.differences.append(text)

    def leave_out(self, node: dict[str, Any], key: str, where: str, *harmless: Any) -> None:
        """Remove a setting. It is named unless it has a value that means what mmdet does anyway."""
        if key in node and (value := node.pop(key)) not in harmless:
            self.left_out.append(f"{where}{key} = {value!r}")


def rename(node: dict[str, Any], **new_names: str) -> None:
    for old, new in new_names.items():
        if old in node:
            node[new] = node.pop(old)

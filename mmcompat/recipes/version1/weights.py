"""Weights of mmdet 1.x under today's names, and the settings that give them the geometry that they learnt.

A 1.x box includes its far corner. Read as ending one pixel later, it goes through today's coder, NMS and choice of
level unchanged. That leaves the anchors, which 1.x rounded, and RoIAlign's half pixel.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Mapping

from mmcompat.recipes.editing import dicts_in

if TYPE_CHECKING:
    from torch import Tensor

_TWO_STAGE = (
    (r"^rfp_", "neck.rfp_"),
    (r"^((?:bbox|mask|semantic|shared)_(?:head|roi_extractor)\.)", r"roi_head.\1"),
)
_SOLO = (
    (r"^bbox_head\.", "mask_head."),
    (r"^mask_feat_head\.", "mask_head.mask_feature_head."),
    (r"\.conv_pred\.0\.", ".conv_pred."),
    (r"\.cate_convs\.", ".cls_convs."),
    (r"\.d?solo_cate\.", ".conv_cls."),
    (r"\.solo_kernel\.", ".conv_kernel."),
    (r"\.ins_convs", ".mask_convs"),
    (r"\.d?solo_ins_list", ".conv_mask_list"),
)


def translate_weights(old: Mapping[str, Tensor], model: Mapping[str, Any]) -> dict[str, Tensor]:
    """`model` is the translated config's."""
    new = {}
    for key, tensor in old.items():
        for pattern, replacement in ((r"^module\.", ""), *(_TWO_STAGE if "roi_head" in model else _SOLO)):
            key = re.sub(pattern, replacement, key)
        new[key] = _with_background_last(key, tensor, model).clone()
    return new


def _with_background_last(key: str, tensor: Tensor, model: Mapping[str, Any]) -> Tensor:
    if re.search(r"bbox_head\..*fc_cls\.", key):
        return tensor.roll(-1, 0)
    if re.search(r"bbox_head\..*fc_reg\.", key) and len(tensor) > 4:
        return tensor[4:]
    if re.search(r"mask_head\..*conv_logits\.", key) and len(tensor) > 1:
        return tensor[1:]
    if key.startswith("rpn_head.rpn_cls.") and not model["rpn_head"].get("loss_cls", {}).get("use_sigmoid", True):
        return tensor.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
    return tensor


def keep_geometry(model: dict[str, Any]) -> None:
    if "roi_head" not in model:
        return
    anchors = model["rpn_head"]["anchor_generator"]

    def rounded(base: int, side: float) -> int:
        return round((base - 1) / 2 + (side - 1) / 2) - round((base - 1) / 2 - (side - 1) / 2) + 1

    sizes = [
        [
            (rounded(base, base * s / r**0.5), rounded(base, base * s * r**0.5))
            for r in anchors["ratios"]
            for s in anchors["scales"]
        ]
        for base in anchors.get("base_sizes") or anchors["strides"]
    ]
    # The one generator that takes each anchor's size. It centres them in their cells, as 1.x did.
    model["rpn_head"]["anchor_generator"] = dict(
        type="YOLOAnchorGenerator", strides=anchors["strides"], base_sizes=sizes
    )
    for node in dicts_in(model["roi_head"]):
        if node.get("type") == "RoIAlign":
            node.setdefault("aligned", False)

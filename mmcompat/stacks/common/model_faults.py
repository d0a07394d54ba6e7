"""Faults of single models: crashes, bad starts and wasted work."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import BOTH_LINES, LINE_3


@wraps(
    "detectors-from-scratch",
    "mmdet.models.backbones.detectors_resnet:DetectoRS_ResNet.init_weights",
    BOTH_LINES,
    "Without pretrained weights, SAC's and RFP's added layers start at zero and ConvAWS keeps its weights' scale. "
    "Stock's start soon gives NaN.",
)
def start_additions_at_zero(original: Any, backbone: Any) -> None:
    original(backbone)
    for part in backbone.modules() if backbone.pretrained is None else ():
        if type(part).__name__ == "SAConv2d":
            part.init_weights()
        if hasattr(part, "weight_gamma"):  # as ConvAWS does when it loads plain weights
            part.weight_gamma.copy_(part.weight.detach().flatten(1).std(1).view_as(part.weight_gamma))
        for parameter in part.rfp_conv.parameters() if hasattr(part, "rfp_conv") else ():
            parameter.data.zero_()


@wraps(
    "paste-outside",
    "mmdet.models.roi_heads.mask_heads.fcn_mask_head:_do_paste_mask",
    BOTH_LINES,
    "A predicted box that lies outside the image does not crash mask pasting on the CPU.",
)
def paste_anywhere(original: Any, masks: Any, boxes: Any, img_h: int, img_w: int, skip_empty: bool = True) -> Any:
    if skip_empty:  # the CPU's short cut, which needs the boxes' hull to meet the image
        (left, top), (right, bottom) = boxes[:, :2].amin(0).tolist(), boxes[:, 2:4].amax(0).tolist()
        skip_empty = max(left, 0) <= min(right, img_w) and max(top, 0) <= min(bottom, img_h)
    return original(masks, boxes, img_h, img_w, skip_empty)


@wraps(
    "cascade-rpn",
    "mmdet.models.dense_heads.cascade_rpn_head:CascadeRPNHead.__init__",
    LINE_3,
    "The shipped RPN config works, which lacks `num_classes` and still has 2.x's `sampling`.",
)
def accept_shipped_config(original: Any, head: Any, num_classes: int = 1, *args: Any, **kwargs: Any) -> None:
    for stage in kwargs.get("stages", ()):
        stage.pop("sampling", None)  # 3.x samples wherever the stage has a sampler
    original(head, num_classes, *args, **kwargs)


@wraps(
    "ssd-predict",
    "mmdet.models.dense_heads.ssd_head:SSDHead.__init__",
    ["mmdet>=3.2,<=3.3.0"],
    "SSD can predict, which asks for a `loss_cls` that its head lacks.",
)
def give_loss_attribute(original: Any, head: Any, *args: Any, **kwargs: Any) -> None:
    original(head, *args, **kwargs)
    head.loss_cls = getattr(head, "loss_cls", None)

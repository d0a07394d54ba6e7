"""Faults of single models, and of using one in a script."""

from __future__ import annotations

import contextvars
from typing import Any

import torch

from mmcompat.ops.masks import boxes_of_masks
from mmcompat.ops.roi_align import coarser_roi_align
from mmcompat.patching import Original, Overlay, arguments, replaces, wraps
from mmcompat.scopes import holding
from mmcompat.tuning import regions
from mmcompat.versions import ANY_VERSION, MMCV_1, MMCV_2


@wraps(
    "detectors-from-scratch",
    "mmdet.models.backbones.detectors_resnet:DetectoRS_ResNet.init_weights",
    ANY_VERSION,
    "Without pretrained weights, SAC's and RFP's added layers start at zero and ConvAWS keeps its weights' scale. "
    "Stock's start soon gives NaN.",
)
def start_additions_at_zero(original: Original, backbone: Any) -> None:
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
    ANY_VERSION,
    "A predicted box that lies outside the image does not crash mask pasting on the CPU.",
)
def paste_anywhere(original: Original, masks: Any, boxes: Any, img_h: int, img_w: int, skip_empty: bool = True) -> Any:
    if skip_empty:  # the CPU's short cut, which needs the boxes' hull to meet the image
        (left, top), (right, bottom) = boxes[:, :2].amin(0).tolist(), boxes[:, 2:4].amax(0).tolist()
        skip_empty = max(left, 0) <= min(right, img_w) and max(top, 0) <= min(bottom, img_h)
    return original(masks, boxes, img_h, img_w, skip_empty)


@wraps(
    "cascade-rpn",
    "mmdet.models.dense_heads.cascade_rpn_head:CascadeRPNHead.__init__",
    MMCV_2,
    "The shipped RPN config works, which lacks `num_classes` and still has 2.x's `sampling`.",
)
def accept_shipped_config(original: Original, head: Any, num_classes: int = 1, *args: Any, **kwargs: Any) -> None:
    for stage in kwargs.get("stages", ()):
        stage.pop("sampling", None)  # 3.x samples wherever the stage has a sampler
    original(head, num_classes, *args, **kwargs)


@wraps(
    "ssd-predict",
    "mmdet.models.dense_heads.ssd_head:SSDHead.__init__",
    ["mmdet>=3.2,<=3.3.0"],
    "SSD can predict, which asks for a `loss_cls` that its head lacks.",
)
def give_loss_attribute(original: Original, head: Any, *args: Any, **kwargs: Any) -> None:
    original(head, *args, **kwargs)
    head.loss_cls = getattr(head, "loss_cls", None)


class _SplitByImage(Overlay):
    """A batch of maps in which `[[image]]` is a view."""

    def __getitem__(self, images: list[int]) -> Any:
        (image,) = images
        return self.parts[image]


_SOLOV2_HEAD = "mmdet.models.dense_heads.solov2_head:SOLOV2Head"
_NO_COPIES = "On the CPU, the loss no longer copies an image's mask features, and a batch's gradient, at every level."


@wraps("solov2-loss", f"{_SOLOV2_HEAD}.loss", MMCV_1, _NO_COPIES)
@wraps("solov2-loss", f"{_SOLOV2_HEAD}.loss_by_feat", MMCV_2, _NO_COPIES)
def split_features_once(original: Original, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    features = call.arguments["mask_feats"]
    if features.device.type == "cpu" and "mmcompat_tuning" in vars(args[0]):
        call.arguments["mask_feats"] = _SplitByImage(features, parts=features.split(1))
    return original(*call.args, **call.kwargs)


_AT_ONCE = "On the CPU, a box's semantic features are pooled straight to its size, and not through four times as many."


@wraps(
    "semantic-rois", "mmdet.models.roi_heads.htc_roi_head:HybridTaskCascadeRoIHead._bbox_forward", ANY_VERSION, _AT_ONCE
)
@wraps("semantic-rois", "mmdet.models.roi_heads.scnet_roi_head:SCNetRoIHead._bbox_forward", ANY_VERSION, _AT_ONCE)
def pool_semantics_once(original: Original, head: Any, stage: int, *args: Any, **kwargs: Any) -> Any:
    extractors: Any = getattr(head, "semantic_roi_extractor", None), head.bbox_roi_extractor[stage]
    if not (all(map(_is_plain_extractor, extractors)) and regions.would_tune(head)):
        return original(head, stage, *args, **kwargs)
    fine, coarse = (each.roi_layers[0] for each in extractors)

    def extract(maps: Any, rois: Any) -> Any:
        divides = not any(more % fewer for more, fewer in zip(fine.output_size, coarse.output_size))
        if not (
            divides and len(rois) and len(maps) == 1 and maps[0].device.type == "cpu" and maps[0].dtype == torch.float32
        ):
            return head.semantic_roi_extractor(maps, rois)
        options = fine.output_size, fine.spatial_scale, fine.sampling_ratio, fine.aligned
        return coarser_roi_align(maps[0], rois, coarse.output_size, *options)

    return original(Overlay(head, semantic_roi_extractor=extract), stage, *args, **kwargs)


def _is_plain_extractor(extractor: Any) -> bool:
    layer: Any = extractor.roi_layers[0] if type(extractor).__name__ == "SingleRoIExtractor" else None
    return type(layer).__name__ == "RoIAlign" and layer.pool_mode == "avg" and not layer.use_torchvision


_BOXES = "SOLO's boxes, which are all zero, are those of its masks."


@wraps("solo-boxes", "mmdet.models.dense_heads.base_mask_head:BaseMaskHead.predict", MMCV_2, _BOXES)
def predict_with_boxes(original: Original, *args: Any, **kwargs: Any) -> Any:
    return [_with_boxes(found) for found in original(*args, **kwargs)]


@wraps(
    "solo-boxes", "mmdet.models.detectors.single_stage_instance_seg:SingleStageInstanceSegmentor.format_results", MMCV_1
)
def format_with_boxes(original: Original, detector: Any, results: Any) -> Any:
    return original(detector, _with_boxes(results))


def _with_boxes(found: Any) -> Any:
    if "masks" in found and len(found) and not ("bboxes" in found and found.bboxes.any()):
        found.bboxes = boxes_of_masks(found.masks)
    return found


@wraps("palette", "mmdet.core.visualization.palette:get_palette", MMCV_1, "A palette with too few colours is repeated.")
@wraps("palette", "mmdet.visualization.palette:get_palette", MMCV_2, "A palette with too few colours is repeated.")
def repeat_palette(original: Original, palette: Any, num_classes: int) -> Any:
    is_short = isinstance(palette, list) and 0 < len(palette) < num_classes
    return original(palette * num_classes if is_short else palette, num_classes)


_POINTS = "RepPoints' assigner indexes a range on the CPU with a mask on the GPU."
_points_device: contextvars.ContextVar[Any] = contextvars.ContextVar("points_device", default=None)


def assign_on_one_device(original: Original, *args: Any, **kwargs: Any) -> Any:
    given = arguments(original, *args, **kwargs).arguments
    with holding(_points_device, (given["points"] if "points" in given else given["pred_instances"].priors).device):
        return original(*args, **kwargs)


def count_on_that_device(torch: Any) -> Overlay:
    return Overlay(
        torch, arange=lambda *args, **kwargs: torch.arange(*args, **{"device": _points_device.get(), **kwargs})
    )


for _package, _versions in (("core.bbox", MMCV_1), ("models.task_modules", MMCV_2)):
    _module = f"mmdet.{_package}.assigners.point_assigner"
    wraps("point-assigner", f"{_module}:PointAssigner.assign", _versions, _POINTS)(assign_on_one_device)
    replaces("point-assigner", f"{_module}:torch", _versions, local=True)(count_on_that_device)


@wraps(
    "no-tracks",
    "mmdet.models.task_modules.tracking.interpolation:InterpolateTracklets.forward",
    MMCV_2,
    "A video in which nothing was tracked does not crash the metric.",
)
def interpolate_any(original: Original, interpolation: Any, pred_tracks: Any) -> Any:
    return original(interpolation, pred_tracks) if len(pred_tracks) else pred_tracks

"""A 1.x model as mmdet 2.x and 3.x have it."""

from __future__ import annotations

from typing import Any

from mmcompat.errors import UserError
from mmcompat.recipes.editing import dicts_in, plain
from mmcompat.recipes.version1 import Notes, rename
from mmcompat.recipes.version1.weights import keep_geometry

_ROI_HEADS = {
    "FasterRCNN": "StandardRoIHead",
    "MaskRCNN": "StandardRoIHead",
    "CascadeRCNN": "CascadeRoIHead",
    "HybridTaskCascade": "HybridTaskCascadeRoIHead",
    "RecursiveFeaturePyramid": "HybridTaskCascadeRoIHead",
}
_ROI_HEAD_KEYS = (
    *("num_stages", "interleaved", "mask_info_flow", "semantic_fusion", "shared_head"),
    *("bbox_roi_extractor", "bbox_head", "mask_roi_extractor", "mask_head", "semantic_roi_extractor", "semantic_head"),
)
_SOLO_HEADS = {"SOLOv2Head": "SOLOV2Head", "SOLOv2LightHead": "SOLOV2Head"}
_GEOMETRY_CHANGED = (
    "Box geometry is today's: a box's width is x2 - x1 without the extra pixel, anchors are centred on the grid's "
    "corners, and RoIAlign is aligned. Scores move by a few tenths of a point."
)
_GEOMETRY_KEPT = (
    "Anchors and RoIAlign keep 1.x's geometry, and a box ends one pixel later, as COCO's do. A RoI narrower than one "
    "cell of its map is widened to that, and masks are pasted without rounding their boxes."
)


def translate_model(config: dict[str, Any], notes: Notes) -> dict[str, Any]:
    """Takes the model's parts out of `config`."""
    model: dict[str, Any] = config.pop("model")
    model.update({key: config.pop(key, None) or None for key in ("train_cfg", "test_cfg")})
    pretrained = model.pop("pretrained", None)
    pretrained = None if notes.has_weights else pretrained
    if model["type"] in _ROI_HEADS:
        _two_stage(model, notes, pretrained)
    elif model["type"] in ("SOLO", "SOLOv2"):
        _solo(model, notes)
    else:
        raise UserError(
            f"Cannot migrate a {model['type']}. The models that can be are {', '.join(_ROI_HEADS)}, SOLO and SOLOv2."
        )
    if notes.has_weights:
        keep_geometry(model)
    if pretrained:
        model["backbone"]["init_cfg"] = dict(type="Pretrained", checkpoint=pretrained)
    for node in dicts_in(model):
        rename(node, deformable_groups="deform_groups")
        for key in ("gcb", "gen_attention"):
            notes.leave_out(node, key, "model.backbone.", None)
            node.pop(f"stage_with_{key}", None)
        if isinstance(node.get("dcn"), dict):  # a block gives its convolution its own number of groups
            notes.leave_out(node["dcn"], "groups", "model.backbone.dcn.", node.get("groups", 1))
        if "modulated" in node:
            node["type"] = "DCNv2" if node.pop("modulated") else "DCN"
    return model


def _without_background(head: dict[str, Any], notes: Notes) -> None:
    head["num_classes"] = head.get("num_classes", 81) - 1
    notes.differs("num_classes no longer counts the background, which is now the last label and not the first.")
    if not notes.has_weights:
        notes.differs("Checkpoints of the original repository do not load into this model. --weights converts one.")


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node] if node else []


def _two_stage(model: dict[str, Any], notes: Notes, pretrained: str | None) -> None:
    roi_head = model["roi_head"] = dict(type=_ROI_HEADS[model["type"]])
    roi_head.update({key: model.pop(key) for key in _ROI_HEAD_KEYS if key in model})
    train, test = model["train_cfg"] or {}, model["test_cfg"] or {}
    if "num_stages" in roi_head:
        roi_head["stage_loss_weights"] = train.pop("stage_loss_weights", [1] * roi_head["num_stages"])
    _backbone(model, notes, pretrained)

    rpn = model["rpn_head"]
    rpn["anchor_generator"] = dict(
        type="AnchorGenerator",
        scales=rpn.pop("anchor_scales", [8, 16, 32]),
        ratios=rpn.pop("anchor_ratios", [0.5, 1.0, 2.0]),
        strides=rpn.pop("anchor_strides", [4, 8, 16, 32, 64]),
        **({"base_sizes": rpn.pop("anchor_base_sizes")} if "anchor_base_sizes" in rpn else {}),
    )
    _coder(rpn, [1.0] * 4)
    notes.differs(_GEOMETRY_KEPT if notes.has_weights else _GEOMETRY_CHANGED)
    for head in _listed(roi_head.get("bbox_head")):
        _coder(head, [0.1, 0.1, 0.2, 0.2])
        _without_background(head, notes)
        if head["type"] == "SharedFCBBoxHead":
            layers = head.pop("num_fcs", 2)
            head.update(
                dict(type="Shared2FCBBoxHead") if layers == 2 else dict(type="ConvFCBBoxHead", num_shared_fcs=layers)
            )
    _mask_heads(roi_head, notes)
    for node in dicts_in(roi_head):
        if node.get("type") in ("RoIAlign", "RoIPool"):
            rename(node, out_size="output_size", sample_num="sampling_ratio")

    for where, proposals in (
        ("train_cfg.rpn_proposal.", train.get("rpn_proposal")),
        ("test_cfg.rpn.", test.get("rpn")),
    ):
        if proposals:
            notes.leave_out(proposals, "nms_across_levels", where, False)
            notes.leave_out(proposals, "nms_post", where, proposals.get("max_num"))
            rename(proposals, max_num="max_per_img")
            proposals["nms"] = dict(type="nms", iou_threshold=proposals.pop("nms_thr"))
    for stage in _listed(train.get("rcnn")):
        if stage["assigner"]["type"] == "MaxIoUAssigner":
            stage["assigner"].setdefault("match_low_quality", True)  # as 1.x always did
    rename(test.get("rcnn", {}).get("nms", {}), iou_thr="iou_threshold")
    notes.leave_out(test, "keep_all_stages", "test_cfg.", False)


def _coder(head: dict[str, Any], default_stds: list[float]) -> None:
    means, stds = head.pop("target_means", [0.0] * 4), head.pop("target_stds", default_stds)
    head["bbox_coder"] = dict(type="DeltaXYWHBBoxCoder", target_means=means, target_stds=stds)


def _mask_heads(roi_head: dict[str, Any], notes: Notes) -> None:
    heads = roi_head.get("mask_head")
    if isinstance(heads, dict) and heads["type"] == "HTCMaskHead":
        # The first stage has no earlier one to take features from.
        roi_head["mask_head"] = [
            dict(plain(heads), with_conv_res=False),
            *(plain(heads) for _ in range(1, roi_head["num_stages"])),
        ]
    for head in _listed(roi_head.get("mask_head")):
        _without_background(head, notes)
    semantic = roi_head.get("semantic_head")
    if semantic:
        ignored, weight = semantic.pop("ignore_label", 255), semantic.pop("loss_weight", 0.2)
        semantic["loss_seg"] = dict(type="CrossEntropyLoss", ignore_index=ignored, loss_weight=weight)
        notes.differs(
            "Semantic maps are padded with the ignore index. 1.x padded them with class 0, and trained on that."
        )


def _backbone(model: dict[str, Any], notes: Notes, pretrained: str | None) -> None:
    backbone, is_recursive = model["backbone"], model["type"] == "RecursiveFeaturePyramid"
    if backbone.get("sac") or is_recursive:
        backbone["type"] = f"DetectoRS_{backbone['type']}"
    if not is_recursive:
        return
    model["type"] = "HybridTaskCascade"
    notes.leave_out(model, "rfp_sharing", "model.", False)
    notes.leave_out(model, "stage_with_rfp", "model.", (False, True, True, True), [False, True, True, True])
    width = model["neck"]["out_channels"]
    second = dict(plain(backbone), rfp_inplanes=width, pretrained=pretrained)
    model["neck"].update(type="RFP", rfp_steps=model.pop("rfp_steps", 2), rfp_backbone=second)
    model["neck"].update(aspp_out_channels=width // 4, aspp_dilations=(1, 3, 6, 1))
    backbone["output_img"] = True


def _solo(model: dict[str, Any], notes: Notes) -> None:
    head = model["mask_head"] = model.pop("bbox_head")
    is_light = "Light" in head["type"]
    head["type"] = _SOLO_HEADS.get(head["type"], head["type"])
    _without_background(head, notes)
    rename(head, seg_feat_channels="feat_channels", sigma="pos_scale", cate_down_pos="cls_down_index")
    rename(head, loss_ins="loss_mask", loss_cate="loss_cls")
    rename(model["test_cfg"] or {}, update_thr="filter_thr")
    notes.leave_out(head, "with_deform", "model.bbox_head.", False)
    notes.leave_out(head, "base_edge_list", "model.bbox_head.", (16, 32, 64, 128, 256))
    kind = head.pop("type_dcn", "DCN")
    if head.pop("use_dcn_in_tower", False):
        head["dcn_cfg"] = dict(type=kind)
        if head["type"] == "SOLOV2Head":
            head["dcn_apply_to_all_conv"] = not is_light
    if head["type"].startswith("Decoupled"):
        head["loss_mask"]["activate"] = False  # this head applies its sigmoids itself
    if "mask_feat_head" in model:
        features = head["mask_feature_head"] = model.pop("mask_feat_head")
        del features["type"]
        notes.leave_out(features, "in_channels", "model.mask_feat_head.", head["in_channels"])
        rename(features, out_channels="feat_channels")
        rename(features, num_classes="out_channels")
        notes.leave_out(head, "ins_out_channels", "model.bbox_head.", features["out_channels"])

"""Configs in mmdet 1.x's dialect, for the three models that people bring from the original repositories."""

from mmcompat.recipes import rendering

ENTROPY = dict(type="CrossEntropyLoss")


def extractor(size, strides=(4, 8, 16, 32)):
    layer = dict(type="RoIAlign", out_size=size, sample_num=2)
    return dict(type="SingleRoIExtractor", roi_layer=layer, out_channels=256, featmap_strides=list(strides))


def targets(threshold):
    return dict(
        assigner=dict(type="MaxIoUAssigner", pos_iou_thr=threshold, neg_iou_thr=threshold),
        sampler=dict(type="RandomSampler", num=16, pos_fraction=0.25, add_gt_as_proposals=False),
        pos_weight=-1,
    )


def htc(classes):
    box_head = dict(type="SharedFCBBoxHead", num_fcs=2, num_classes=classes + 1, reg_class_agnostic=True)
    proposals = dict(nms_across_levels=False, nms_pre=50, nms_post=40, max_num=20, nms_thr=0.6, min_bbox_size=0)
    model = dict(
        type="HybridTaskCascade",
        num_stages=3,
        rpn_head=dict(type="RPNHead", in_channels=256, anchor_scales=[4], target_stds=[0.5] * 4),
        bbox_roi_extractor=extractor(7),
        bbox_head=[box_head] * 3,
        mask_roi_extractor=extractor(14),
        mask_head=dict(type="HTCMaskHead", num_classes=classes + 1),
        semantic_roi_extractor=extractor(14, [8]),
        semantic_head=dict(type="FusedSemanticHead", num_ins=5, fusion_level=1, ignore_label=254),
    )
    stages = [dict(targets(0.5), mask_size=28)] * 3
    train = dict(
        rpn=dict(targets(0.5), allowed_border=0), rpn_proposal=proposals, rcnn=stages, stage_loss_weights=[1, 1, 1]
    )
    boxes = dict(score_thr=0.1, nms=dict(type="nms", iou_thr=0.5), max_per_img=5, mask_thr_binary=0.5)
    return model, train, dict(rpn=proposals, rcnn=boxes, keep_all_stages=True)


def detectors(classes):
    model, train, test = htc(classes)
    backbone = dict(conv_cfg=dict(type="ConvAWS"), sac=dict(type="SAC", use_deform=True), stage_with_sac=(0, 1, 1, 1))
    return dict(model, type="RecursiveFeaturePyramid", rfp_steps=2, rfp_sharing=False, backbone=backbone), train, test


def solov2(classes):
    head = dict(
        type="SOLOv2Head", num_classes=classes + 1, in_channels=256, seg_feat_channels=512, ins_out_channels=256
    )
    head.update(sigma=0.3, num_grids=[8, 6, 4, 2, 2], loss_ins=dict(type="DiceLoss"), loss_cate=dict(type="FocalLoss"))
    features = dict(type="MaskFeatHead", in_channels=256, out_channels=128, start_level=0, end_level=3, num_classes=256)
    features["norm_cfg"] = dict(type="GN", num_groups=32)
    test = dict(nms_pre=9, score_thr=0.1, mask_thr=0.5, update_thr=0.05, kernel="gaussian", sigma=2.0, max_per_img=5)
    return dict(type="SOLOv2", bbox_head=head, mask_feat_head=features), {}, test


def write(path, family, data):
    model, train, test = family(len(data.classes))
    has_maps = "semantic_head" in model
    model["backbone"] = dict(model.get("backbone", {}), type="ResNet", depth=50, frozen_stages=1)
    model.update(
        pretrained="torchvision://resnet50",
        neck=dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    )
    same = [dict(type="Normalize", mean=[100] * 3, std=[60] * 3), dict(type="Pad", size_divisor=32)]
    training = [
        dict(type="LoadAnnotations", with_mask=True, with_seg=has_maps),
        dict(type="Resize", img_scale=[(96, 96), (128, 128)], multiscale_mode="value"),
        dict(type="RandomFlip", flip_ratio=0.25),
        *same,
        *[dict(type="SegRescale", scale_factor=1 / 8)] * has_maps,
        dict(type="DefaultFormatBundle"),
        dict(type="Collect", keys=["img", "gt_bboxes", "gt_labels", "gt_masks", *["gt_semantic_seg"] * has_maps]),
    ]
    inner = [
        dict(type="Resize"),
        dict(type="RandomFlip"),
        *same,
        *(dict(type=t, keys=["img"]) for t in ("ImageToTensor", "Collect")),
    ]
    testing = [dict(type="MultiScaleFlipAug", img_scale=(96, 96), transforms=inner)]
    datasets = {
        name: dict(
            type="CocoDataset",
            ann_file=split.annotations,
            img_prefix=split.images,
            pipeline=[dict(type="LoadImageFromFile"), *steps],
        )
        for name, split, steps in (
            ("train", data.train, training),
            ("val", data.val, testing),
            ("test", data.val, testing),
        )
    }
    datasets["train"]["seg_prefix"] = data.train.maps
    settings = dict(model=model, train_cfg=train, test_cfg=test, data=dict(datasets, imgs_per_gpu=2, workers_per_gpu=0))
    settings.update(optimizer=dict(type="SGD", lr=1e-4), optimizer_config=dict(grad_clip=None), total_epochs=1)
    settings.update(lr_config=dict(policy="step", step=[3], warmup="linear", warmup_iters=9), workflow=[("train", 1)])
    settings.update(
        checkpoint_config=dict(interval=5, save_last=False),
        log_config=dict(interval=1, hooks=[dict(type="TextLoggerHook")]),
    )
    settings.update(dist_params=dict(backend="nccl"), log_level="INFO", load_from=None, resume_from=None)
    path.write_text(rendering.assignments(settings))
    return path

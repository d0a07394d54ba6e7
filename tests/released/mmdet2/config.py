import mmdet

_base_ = mmdet.__path__[0] + "/.mim/configs/solov2/solov2_light_r18_fpn_3x_coco.py"
custom_imports = dict(imports=["mmcompat"])

data = dict(
    workers_per_gpu=0,
    train=dict(
        ann_file="data/train.json",
        img_prefix="data/train/",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
            dict(type="Resize", img_scale=[(128, 128)], multiscale_mode="value", keep_ratio=True),
            dict(type="RandomFlip", flip_ratio=0.5),
            dict(type="Normalize", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True),
            dict(type="Pad", size_divisor=32),
            dict(type="DefaultFormatBundle"),
            dict(type="Collect", keys=["img", "gt_bboxes", "gt_labels", "gt_masks"]),
        ],
        classes=("circle", "square", "triangle"),
    ),
    val=dict(
        ann_file="data/val.json",
        img_prefix="data/val/",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="MultiScaleFlipAug",
                img_scale=(128, 128),
                flip=False,
                transforms=[
                    dict(type="Resize", keep_ratio=True),
                    dict(type="RandomFlip"),
                    dict(
                        type="Normalize",
                        mean=[123.675, 116.28, 103.53],
                        std=[58.395, 57.12, 57.375],
                        to_rgb=True,
                    ),
                    dict(type="Pad", size_divisor=32),
                    dict(type="ImageToTensor", keys=["img"]),
                    dict(type="Collect", keys=["img"]),
                ],
            ),
        ],
        classes=("circle", "square", "triangle"),
    ),
    test=dict(
        ann_file="data/val.json",
        img_prefix="data/val/",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="MultiScaleFlipAug",
                img_scale=(128, 128),
                flip=False,
                transforms=[
                    dict(type="Resize", keep_ratio=True),
                    dict(type="RandomFlip"),
                    dict(
                        type="Normalize",
                        mean=[123.675, 116.28, 103.53],
                        std=[58.395, 57.12, 57.375],
                        to_rgb=True,
                    ),
                    dict(type="Pad", size_divisor=32),
                    dict(type="ImageToTensor", keys=["img"]),
                    dict(type="Collect", keys=["img"]),
                ],
            ),
        ],
        classes=("circle", "square", "triangle"),
    ),
    persistent_workers=False,
)
evaluation = dict(metric=["segm"], interval=2)
optimizer = dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9)
optimizer_config = dict(grad_clip=dict(_delete_=True, max_norm=10))
lr_config = dict(
    _delete_=True,
    policy="CosineAnnealing",
    by_epoch=False,
    min_lr_ratio=0.01,
    warmup="linear",
    warmup_iters=20,
    warmup_ratio=0.01,
)
runner = dict(max_epochs=2)
checkpoint_config = dict(max_keep_ckpts=2)
log_config = dict(interval=32)
model = dict(
    backbone=dict(frozen_stages=-1, init_cfg=None, norm_eval=False, stem_channels=2, base_channels=2),
    neck=dict(in_channels=[2, 4, 8, 16], out_channels=4),
    mask_head=dict(
        num_classes=3,
        in_channels=4,
        feat_channels=4,
        stacked_convs=1,
        num_grids=[12, 10, 8, 6, 4],
        mask_feature_head=dict(
            feat_channels=4,
            out_channels=4,
            norm_cfg=dict(_delete_=True, type="GN", num_groups=2),
        ),
        norm_cfg=dict(type="GN", num_groups=2),
    ),
    test_cfg=dict(nms_pre=20, score_thr=0.001, filter_thr=0.001),
)

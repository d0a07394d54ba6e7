_base_ = "mmdet::solov2/solov2-light_r18_fpn_ms-3x_coco.py"
custom_imports = dict(imports=["mmcompat"])

train_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        data_root="",
        ann_file="data/train.json",
        data_prefix=dict(img="data/train/"),
        pipeline=[
            dict(type="LoadImageFromFile", backend_args=None),
            dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
            dict(type="RandomChoiceResize", scales=[(128, 128)], keep_ratio=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
        metainfo=dict(classes=("circle", "square", "triangle")),
    ),
)
val_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        data_root="",
        ann_file="data/val.json",
        data_prefix=dict(img="data/val/"),
        pipeline=[
            dict(type="LoadImageFromFile", backend_args=None),
            dict(type="Resize", scale=(128, 128), keep_ratio=True),
            dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
            dict(
                type="PackDetInputs",
                meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
            ),
        ],
        metainfo=dict(classes=("circle", "square", "triangle")),
    ),
)
test_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        data_root="",
        ann_file="data/val.json",
        data_prefix=dict(img="data/val/"),
        pipeline=[
            dict(type="LoadImageFromFile", backend_args=None),
            dict(type="Resize", scale=(128, 128), keep_ratio=True),
            dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
            dict(
                type="PackDetInputs",
                meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
            ),
        ],
        metainfo=dict(classes=("circle", "square", "triangle")),
    ),
)
val_evaluator = dict(ann_file="data/val.json", metric=["segm"])
test_evaluator = dict(ann_file="data/val.json", metric=["segm"])
train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=2, val_interval=2)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, end=2, convert_to_iter_based=True),
]
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9),
    clip_grad=dict(_delete_=True, max_norm=10),
)
default_hooks = dict(logger=dict(interval=32), checkpoint=dict(by_epoch=True, max_keep_ckpts=2))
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

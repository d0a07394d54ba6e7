"""Transforms, a dataset class and a hook, as a user's config imports them."""

import os
import random

import numpy as np
from mmdet import datasets

from devtools.installed import LINE

if LINE == 2:
    from mmcv.runner import HOOKS, Hook
    from mmdet.datasets import DATASETS
    from mmdet.datasets import PIPELINES as TRANSFORMS
else:
    from mmdet.registry import DATASETS, HOOKS, TRANSFORMS
    from mmengine.hooks import Hook

_KEYS = dict(boxes="gt_bboxes", masks="gt_masks", map="gt_semantic_seg" if LINE == 2 else "gt_seg_map")


@TRANSFORMS.register_module(force=True)
class Mirror:
    def __init__(self, forgets=None, chance=1.0):
        self.forgets, self.chance = forgets, chance

    def __call__(self, results):
        if random.random() >= self.chance:
            return results
        results["img"] = results["img"][:, ::-1].copy()
        for key in {key for kind, key in _KEYS.items() if kind != self.forgets} & results.keys():
            if key == "gt_masks":
                results[key] = results[key].flip()
            elif key == "gt_bboxes":
                boxes = np.asarray(getattr(results[key], "tensor", results[key]))
                boxes[:, ::2] = results["img"].shape[1] - boxes[:, 2::-2]
            else:
                results[key] = results[key][:, ::-1].copy()
        return results


@TRANSFORMS.register_module(force=True)
class Recolour:
    def __init__(self, factor=1.0, offset=0):
        self.factor, self.offset = factor, offset

    def __call__(self, results):
        return dict(results, img=np.float32(results["img"]) * self.factor + self.offset)


@TRANSFORMS.register_module(force=True)
class Forget:
    def __call__(self, results):
        kept = ("gt_bboxes", "gt_labels", "gt_bboxes_labels", "gt_ignore_flags")
        return dict(results, **{key: results[key][:0] for key in kept if key in results})


@DATASETS.register_module(force=True)
class Given(datasets.CustomDataset if LINE == 2 else datasets.BaseDetDataset):
    """Two images with the same boxes and labels."""

    def __init__(self, boxes, labels, **options):
        self.boxes, self.labels = boxes, labels
        super().__init__(**options)

    def load_annotations(self, _):
        found = dict(bboxes=np.float32(self.boxes), labels=np.int64(self.labels))
        return [dict(filename=f"{n}.jpg", width=64, height=64, ann=found) for n in (1, 2)]

    def load_data_list(self):
        found = [dict(bbox=box, bbox_label=label, ignore_flag=0) for box, label in zip(self.boxes, self.labels)]
        prefix = self.data_prefix["img"]
        return [dict(img_path=f"{prefix}{n}.jpg", img_id=n, width=64, height=64, instances=found) for n in (1, 2)]


@HOOKS.register_module(force=True)
class Late(Hook):
    def __init__(self, start_epoch, fails=False, writes=None):
        self.start_epoch, self.fails, self.writes = start_epoch, fails, writes

    def before_train_epoch(self, runner):
        if runner.epoch == 0:
            self.model = runner.model.module
        if runner.epoch == self.start_epoch:
            assert self.model and not self.fails, "it came too late"
            if self.writes:
                os.mkdir(self.writes)


if LINE == 2:
    from mmdet.models import FPN, NECKS

    @NECKS.register_module(force=True)
    class TakingNeck(FPN):
        def __init__(self, options, **others):
            super().__init__(**others)
            options.pop("wanted")

"""A small clean dataset that a test changes in one way, and what mmdet then loads from it."""

import json

import numpy as np
from PIL import Image

from devtools.installed import LIBRARY, LINE, dialect
from mmcompat.recipes.editing import plain
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.validation.files import WorkShare
from mmcompat.validation.job import check_config
from tests.support import stock

_bases = {}


class Case:
    def __init__(self, folder, model="solov2-light"):
        self.folder, self.data = folder, draw_dataset(folder, train_images=4, val_images=3, side=64)
        self.train, self.val = (json.loads((folder / f"{name}.json").read_text()) for name in ("train", "val"))
        if model not in _bases:
            _bases[model] = stock(model, self.data).settings
        self.settings = plain(_bases[model])
        dialect.point_at(self.settings, self.data)
        self.settings["mmcompat_cfg"] = dict(trial=False)  # test_trial.py switches it on
        self.encode = lambda coco: json.dumps(coco).encode()
        self.written = {}

    def every(self, table):
        return self.train[table] + self.val[table]

    def split(self, name):
        return dialect.dataset_of(self.settings, name)

    def set_classes(self, classes, splits=("train", "val", "test")):
        for name in splits:
            self.split(name).update(dict(classes=classes) if LINE == 2 else dict(metainfo=dict(classes=classes)))

    def change_image(self, name, change, **options):
        change(Image.open(self.folder / name).copy()).save(self.folder / name, **options)

    def change_maps(self, change):
        for path in sorted(self.folder.glob("*_maps/*.png")):
            self.change_image(path, change)

    def config(self):
        for name in ("train", "val"):
            content = self.encode(getattr(self, name))
            if self.written.get(name) != content:
                (self.folder / f"{name}.json").write_bytes(content)
                self.written[name] = content
        return LIBRARY.engine.config_class()(plain(self.settings), filename=__file__)

    def dataset(self, name="train", pipeline=None):
        config = self.config()
        if pipeline is not None:
            dialect.dataset_of(config, name)["pipeline"] = pipeline
        return next(plan for plan in LIBRARY.splits(config) if plan.name == name).build()

    def loading_steps(self):
        return [dict(step) for step in self.split("train")["pipeline"][:2]]

    def loaded(self):
        """Pixels, boxes, labels, masks and map of each training sample."""
        dataset, samples = self.dataset(pipeline=self.loading_steps()), []
        for index in range(len(dataset)):
            sample = dataset[index]
            boxes = getattr(sample["gt_bboxes"], "tensor", sample["gt_bboxes"])
            labels = sample["gt_labels" if LINE == 2 else "gt_bboxes_labels"]
            labels_map = sample.get("gt_semantic_seg" if LINE == 2 else "gt_seg_map", 0)
            samples.append(
                [np.asarray(part) for part in (sample["img"], boxes, labels, sample["gt_masks"].masks, labels_map)]
            )
        return samples

    def check(self):
        return check_config(LIBRARY, self.config(), False, WorkShare())

    def codes(self, severity):
        return {finding.code for finding in self.check().findings if finding.severity == severity}


def score(dataset, evaluator, predictions, prefix=None):
    """mmdet's classwise box metrics for, of each image, its boxes as corners and their labels."""
    if LINE == 2:
        scored = [(np.c_[boxes, np.ones(len(boxes))], labels) for boxes, labels in predictions]
        results = [[boxes[labels == label] for label in range(len(dataset.CLASSES))] for boxes, labels in scored]
        return dataset.evaluate(results, "bbox", classwise=True, jsonfile_prefix=prefix)["bbox_mAP"]
    import torch
    from mmdet.registry import METRICS

    metric = METRICS.build(dict(evaluator, metric="bbox", classwise=True, outfile_prefix=prefix))
    metric.dataset_meta = dataset.metainfo
    for index, (boxes, labels) in enumerate(predictions):
        info = dataset.get_data_info(index)
        found = dict(bboxes=torch.tensor(boxes), scores=torch.ones(len(boxes)), labels=torch.tensor(labels))
        metric.process({}, [dict(img_id=info["img_id"], ori_shape=(64, 64), pred_instances=found)])
    return metric.evaluate(len(dataset))["coco/bbox_mAP"]


def truth(coco):
    """The clean file's own annotations, as predictions."""
    predictions = []
    for image in coco["images"]:
        rows = [row for row in coco["annotations"] if row["image_id"] == image["id"]]
        boxes = np.array([row["bbox"] for row in rows])
        predictions.append(
            (np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], np.array([r["category_id"] - 1 for r in rows]))
        )
    return predictions


def assert_same_samples(got, wanted):
    assert len(got) == len(wanted) > 0
    for ours, theirs in zip(got, wanted):
        for first, second in zip(ours, theirs):
            np.testing.assert_allclose(first, second, atol=1e-3)

"""A dataset class that we do not know agrees with its metric, however it numbers its labels."""

import json

import numpy as np
import pytest
from mmdet.datasets import CocoDataset

from devtools.installed import LINE
from tests.datasets import Case, score
from tests.support import only_line_3

if LINE == 2:
    from mmdet.datasets import DATASETS
else:
    from mmdet.datasets import BaseDetDataset
    from mmdet.evaluation import CocoMetric
    from mmdet.registry import DATASETS
    from mmengine.dataset import BaseDataset

    @DATASETS.register_module(force=True)
    class Borrowing(BaseDetDataset):
        COCOAPI, ANN_ID_UNIQUE = CocoDataset.COCOAPI, True
        load_data_list, parse_data_info = CocoDataset.load_data_list, CocoDataset.parse_data_info

    def in_the_files_order(dataset):
        with open(dataset.ann_file) as file:
            coco = json.load(file)
        labels = {row["id"]: label for label, row in enumerate(coco["categories"])}
        infos = {image["id"]: dict(image, img_id=image["id"], img_path="", instances=[]) for image in coco["images"]}
        for row in coco["annotations"]:
            x, y, width, height = row["bbox"]
            infos[row["image_id"]]["instances"].append(
                dict(bbox=[x, y, x + width, y + height], bbox_label=labels[row["category_id"]])
            )
        return list(infos.values())

    @DATASETS.register_module(force=True)
    class OwnParser(BaseDetDataset):
        load_data_list = in_the_files_order

    @DATASETS.register_module(force=True)
    class OwnBase(BaseDataset):
        load_data_list = in_the_files_order

        def __init__(self, backend_args=None, **options):
            super().__init__(**options)


@DATASETS.register_module(force=True)
class FromOne(CocoDataset):
    """Its label is the category's id less one."""

    def _parse_ann_info(self, image, rows):
        return dict(super()._parse_ann_info(image, rows), labels=np.array([row["category_id"] - 1 for row in rows]))

    def parse_data_info(self, raw):
        self.cat2label = {category: category - 1 for category in self.cat_ids}
        return super().parse_data_info(raw)


def own_labels(dataset):
    if LINE == 2:
        return [(found["bboxes"], found["labels"]) for found in map(dataset.get_ann_info, range(len(dataset)))]
    infos = map(dataset.get_data_info, range(len(dataset)))
    return [[np.array([row[key] for row in info["instances"]]) for key in ("bbox", "bbox_label")] for info in infos]


@pytest.mark.patch("label-order")
@pytest.mark.parametrize("kind", ["FromOne", *["Borrowing", "OwnParser", "OwnBase"] * (LINE == 3)])
def test_its_own_labels_score_one(kind, tmp_path):
    case = Case(tmp_path)
    case.set_classes(("square", "triangle", "circle"))
    case.split("val")["type"] = kind
    dataset = case.dataset("val")
    assert score(dataset, case.settings.get("val_evaluator"), own_labels(dataset)) == 1
    names = dataset.CLASSES if LINE == 2 else dataset.metainfo["classes"]
    assert names[own_labels(dataset)[0][1][0]] == "circle"


def test_splits_that_it_numbers_differently_stop(tmp_path):
    case = Case(tmp_path)
    for name in ("train", "val"):
        case.split(name)["type"] = "FromOne"
    for row in case.val["categories"]:
        row["name"] = case.data.classes[row["id"] % 3]
    assert "class-lists-differ" in case.codes("error")


@only_line_3
def test_a_metric_of_the_users_own_keeps_boxes_of_five_numbers(tmp_path):
    class Rotated(CocoMetric):
        def compute_metrics(self, results):
            return [row["bbox"] for row in self._coco_api.anns.values()]

    case = Case(tmp_path)
    for row in case.val["annotations"]:
        row["bbox"].append(0.5)
    case.config()
    assert Rotated(case.data.val.annotations).compute_metrics([]) == [row["bbox"] for row in case.val["annotations"]]

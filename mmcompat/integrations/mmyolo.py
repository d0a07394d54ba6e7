"""mmyolo 0.6, which is built on mmdet 3.x."""

from __future__ import annotations

from mmcompat.integrations.mmdet.libraries import DetectingLibrary
from mmcompat.integrations.mmdet.v3.datasets import build
from mmcompat.patching import wraps
from mmcompat.versions import MMCV_2


class Mmyolo(DetectingLibrary):
    name, versions = "mmyolo", ">=0.6"

    def import_all(self) -> None:
        import mmyolo.datasets
        import mmyolo.models  # noqa: F401


LIBRARY = Mmyolo()
# It passes mmdet's method by.
wraps("dataset-build", "mmyolo.datasets.yolov5_coco:BatchShapePolicyDataset.full_init", MMCV_2)(build)

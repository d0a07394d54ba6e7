"""mmdet 2.11 to 2.24, and the research repositories that hold a copy of one."""

from __future__ import annotations

import importlib.util
from typing import Any

from mmcompat.integrations.engine.engines import MmcvRunner
from mmcompat.integrations.library.cuda import stay_on_cpu
from mmcompat.integrations.mmdet import coco
from mmcompat.log import say_once
from mmcompat.patching import Original, Overlay, arguments, replaces, wraps
from mmcompat.versions import MMCV_1

_COCO, _WITHOUT_INDEX = "mmdet.datasets.coco", ["mmdet>=2,<2.12"]
_FORK = "pycocotools stands in for mmpycocotools, which needs a compiler."

wraps(
    "cuda-calls",
    "mmdet.models.detectors.base:BaseDetector.cuda",
    MMCV_1,
    "Where there is no GPU, `model.cuda()` leaves a detector on the CPU.",
)(stay_on_cpu)


@replaces("mmpycocotools", f"{_COCO}:pycocotools", _WITHOUT_INDEX, _FORK, local=True)
def pass_for_the_fork(pycocotools: Any) -> Overlay:
    return Overlay(pycocotools, __version__="12.0.3")


@replaces("labels-by-name", f"{_COCO}:COCO", _WITHOUT_INDEX, local=True)
def with_the_forks_names(stock: Any) -> type:
    class COCO(stock):
        __module__, __qualname__ = _COCO, "COCO"  # for a spawned worker

        def __init__(self, annotation_file: Any = None) -> None:
            coco.read_repaired(stock.__init__, self, annotation_file)
            self.img_ann_map, self.cat_img_map = self.imgToAnns, self.catToImgs

        def get_cat_ids(self, cat_names: Any = (), sup_names: Any = (), cat_ids: Any = ()) -> Any:
            return coco.category_ids_by_name(stock.getCatIds, self, cat_names, sup_names, cat_ids)

        def get_img_ids(self, img_ids: Any = (), cat_ids: Any = ()) -> Any:
            return self.getImgIds(img_ids, cat_ids)

        def get_ann_ids(self, img_ids: Any = (), cat_ids: Any = (), area_rng: Any = (), iscrowd: Any = None) -> Any:
            return self.getAnnIds(img_ids, cat_ids, area_rng, iscrowd)

        def loadCats(self, ids: Any = ()) -> Any:
            return coco.load_categories(stock.loadCats, self, ids)

        load_anns, load_imgs, load_cats = stock.loadAnns, stock.loadImgs, loadCats

    return COCO


@wraps(
    "apex",
    "mmdet.apis.train:train_detector",
    MMCV_1,
    "On the CPU or without apex, the runner and optimiser hook of Swin's repository train in float32.",
)
def train_without_apex(original: Original, *args: Any, **kwargs: Any) -> Any:
    config = arguments(original, *args, **kwargs).arguments["cfg"]
    runner, hook = config.get("runner") or {}, config.get("optimizer_config") or {}
    if runner.get("type") == "EpochBasedRunnerAmp" and (MmcvRunner().on_cpu() or not importlib.util.find_spec("apex")):
        say_once("apex cannot run here, so training is in float32, under mmcv's EpochBasedRunner")
        runner["type"] = "EpochBasedRunner"
        hook.update({"use_fp16": False} if "use_fp16" in hook else {})
    return original(*args, **kwargs)

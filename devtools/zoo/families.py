"""Which configs stand for a family, and what they need besides mmdet."""

from __future__ import annotations

import importlib.util
import re
from typing import Any

from devtools.installed import shipped

_ALL_CONFIGS_OF = ("detectors", "htc", "solo", "solov2")
# Further configs of a family that use other ops, as patterns.
_ALSO = {
    "dcn": ["faster.*r50_fpn_dpool", "mask.*r50.*(fp16|amp)"],
    "dcnv2": ["faster.*r50_fpn_mdpool"],
    "faster_rcnn": ["r50_fpn_soft.nms"],
    "foveabox": ["(align_r50.*gn-head_4x4|r50.*align_4xb4)"],
}
_FIRST_CHOICE = {
    "cityscapes": "faster",
    "dcn": "faster.*r50.*dconv",
    "dcnv2": "faster.*r50.*mdconv",
    "glip": "swin-t_a.*funtune",
    "guided_anchoring": "retinanet_r50_fpn",
    "hrnet": "faster.*w18",
    "mask2former": "r50.*coco\\.py",
    "pascal_voc": "faster.*r50_fpn_1x_voc0712\\.py",
    "pisa": "faster.*r50",
    "qdtrack": "mot17",
    "simple_copy_paste": "90k.*coco",
    "sort": "^faster.*halftrain",  # these two trackers train nothing but their detectors
    "strongsort": "^yolox",
}
_SMALL_BACKBONE = re.compile(r"r18|r50|tiny|nano|mobile|[-_]t[-_]|400MF|w18|s50")
# What a config names, and the package that this needs.
_PACKAGES = {
    "Panoptic(Dataset|Metric)": "panopticapi",
    "(PAA|LAD)Head": "sklearn",
    "BoxInstDataPreprocessor": "skimage",
    "LVIS": "lvis",
    "'Albu'": "albumentations",
    "InstaBoost": "instaboostfast",
    r"'mmcls\.": "mmcls",
    r"mmpretrain\.": "mmpretrain",
    "TIMMBackbone": "timm",
    "BertModel": "transformers",
    "MOTChallengeMetric": "trackeval",
    "CityScapesMetric": "cityscapesscripts",
    "DSDL": "dsdl",
    "Detectron2Wrapper": "detectron2",
}


def configs() -> list[str]:
    """As 'family/file'. `common` holds bases without a model."""
    chosen = []
    for folder in sorted(shipped("configs").iterdir()):
        names = sorted(
            (path.name for path in folder.glob("*.py")),
            key=lambda name: (not _SMALL_BACKBONE.search(name), len(name), name),
        )
        if folder.name in _ALL_CONFIGS_OF:
            chosen += [f"{folder.name}/{name}" for name in names]
        elif names and folder.name not in ("_base_", "common"):
            for pattern in (_FIRST_CHOICE.get(folder.name, ""), *_ALSO.get(folder.name, ())):
                chosen.append(f"{folder.name}/{next((name for name in names if re.search(pattern, name)), names[0])}")
    return list(dict.fromkeys(chosen))


def missing_packages(config: Any) -> list[str]:
    text = repr({key: value for key, value in config.items() if key != "custom_imports"})
    return [
        name for pattern, name in _PACKAGES.items() if re.search(pattern, text) and not importlib.util.find_spec(name)
    ]

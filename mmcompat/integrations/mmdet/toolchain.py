"""mmdet with newer mmcv and numpy."""

from __future__ import annotations

import sys
from typing import Iterator

from mmcompat.integrations.mmcv.toolchain import restore_aliases
from mmcompat.patching import around_import, replaces

_ALIAS_USERS = (
    "mmdet.core.bbox.samplers.iou_balanced_neg_sampler",
    "mmdet.datasets.custom",
    "mmdet.datasets.openimages",
    "mmdet.datasets.transforms.text_transformers",
    "mmdet.evaluation.functional.ytviseval",
)

replaces("numpy-aliases", [f"{module}:np" for module in _ALIAS_USERS], ["numpy>=1.24"], local=True)(restore_aliases)


@around_import(
    "mmcv-version", "mmdet", ["mmdet>=3,<=3.3.0", "mmcv>=2.2,<2.3"], "mmdet refuses mmcv 2.2, with which it works."
)
def pass_version_assertion() -> Iterator[None]:
    import mmcv
    from mmengine.utils import digit_version

    real, mmcv.__version__ = mmcv.__version__, "2.0.1"
    try:
        yield
    finally:
        mmcv.__version__ = real
    vars(sys.modules["mmdet"])["mmcv_version"] = digit_version(real)

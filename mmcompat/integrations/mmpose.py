"""mmpose 1.x."""

from __future__ import annotations

import sys
from typing import Iterator

from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.patching import around_import


class Mmpose(BaseLibrary):
    name, versions = "mmpose", ">=1"
    unchecked = "keypoints and boxes, their way through the pipeline, and the score that they would get as predictions"

    def import_all(self) -> None:
        import mmpose.datasets
        import mmpose.models  # noqa: F401


LIBRARY = Mmpose()


@around_import(
    "xtcocotools",
    "xtcocotools.mask",
    ["numpy>=2"],
    "Its wheel was compiled for numpy 1. pycocotools has the same functions for masks.",
)
def borrow_compiled_part() -> Iterator[None]:
    try:
        import xtcocotools._mask  # noqa: F401
    except (ImportError, ValueError):
        from pycocotools import _mask

        sys.modules["xtcocotools._mask"] = vars(sys.modules["xtcocotools"])["_mask"] = _mask
    yield

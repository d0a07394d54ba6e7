"""mmocr 1.0."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.patching import Overlay, around_import, replaces


class Mmocr(BaseLibrary):
    name, versions = "mmocr", ">=1"
    unchecked = "outlines and text, their way through the pipeline, and the score that they would get as predictions"

    def import_all(self) -> None:
        import mmocr.datasets
        import mmocr.models  # noqa: F401


LIBRARY = Mmocr()


@around_import("imgaug", "imgaug.imgaug", ["numpy>=2"], "It reads `np.sctypes` as it is imported, which numpy removed.")
def lend_scalar_types() -> Iterator[None]:
    sizes = dict(float=(16, 32, 64), int=(8, 16, 32, 64), uint=(8, 16, 32, 64))
    vars(np)["sctypes"] = {kind: [np.dtype(f"{kind}{bits}").type for bits in each] for kind, each in sizes.items()}
    try:
        yield
    finally:
        del vars(np)["sctypes"]


@replaces(
    "fill-colours",
    [f"mmocr.models.textdet.module_losses.{model}_module_loss:cv2" for model in ("drrg", "textsnake")],
    ["numpy>=2"],
    "Targets are drawn in float32 values, which numpy no longer widens and OpenCV refuses.",
    local=True,
)
def fill_with_any_number(cv2: Any) -> Overlay:
    return Overlay(cv2, fillPoly=lambda image, outlines, color: cv2.fillPoly(image, outlines, float(color)))

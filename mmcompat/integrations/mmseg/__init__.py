"""mmsegmentation 0.30 and 1.x. Importing this declares their patches."""

from __future__ import annotations

from typing import Any, Mapping

from mmcompat.integrations.library import samples
from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.integrations.library.start import declare_runs
from mmcompat.integrations.mmseg import patches  # noqa: F401
from mmcompat.integrations.mmseg.views import view_of
from mmcompat.interfaces import Config, DatasetView, Picture
from mmcompat.versions import satisfied


class Mmseg(BaseLibrary):
    name, versions = "mmseg", ">=0.30"
    unchecked = "whether the labels, given as predictions, get a perfect score"

    def owns(self, config: Config) -> bool:
        model = config.get("model")
        return super().owns(config) or (satisfied("mmcv<2") and isinstance(model, Mapping) and "decode_head" in model)

    def import_all(self) -> None:
        import mmseg.datasets
        import mmseg.models

        if satisfied("mmcv<2"):
            import mmseg.apis  # noqa: F401

    def view(self, dataset: Any) -> DatasetView:
        return view_of(dataset)

    def build_dataset(self, config: Any) -> Any:
        from mmseg.datasets import build_dataset

        return build_dataset(config)

    def picture_in(self, sample: object) -> Picture | None:
        picture = samples.picture_in(sample)
        if picture is not None:
            picture.scale_and_shift = None  # a segmentor stretches its map over the file's pixels
        return picture


LIBRARY = Mmseg()
declare_runs(LIBRARY, "train_segmentor", "set_env")

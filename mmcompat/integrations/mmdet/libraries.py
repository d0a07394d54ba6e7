"""Each line of mmdet as a `Library`."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from torch import nn

from mmcompat.integrations.library import samples
from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.integrations.library.trial import run_tool
from mmcompat.integrations.mmdet import detecting
from mmcompat.integrations.mmdet.oracle import Oracle
from mmcompat.integrations.mmdet.views import view_of
from mmcompat.interfaces import Config, ConfigDict, DatasetView, Detection, Instance, Picture, Trial


class DetectingLibrary(BaseLibrary):
    """mmdet, or a library that is built on its datasets and detectors."""

    name = "mmdet"
    presets: Mapping[str, str] = {}

    def import_all(self) -> None:
        import mmdet.apis
        import mmdet.models  # noqa: F401

    def build_dataset(self, config: Any) -> Any:
        from mmdet.datasets import build_dataset

        return build_dataset(config)

    def view(self, dataset: Any) -> DatasetView:
        return view_of(dataset)

    def picture_in(self, sample: object) -> Picture | None:
        return samples.picture_in(sample)

    def with_objects(self, raw: ConfigDict, instances: Sequence[Instance]) -> ConfigDict:
        return samples.with_objects(raw, instances)

    def detector(self, config: Config, checkpoint: str | None = None) -> nn.Module:
        return detecting.detector(config, checkpoint)

    def detect(self, detector: nn.Module, image: str) -> list[Detection]:
        return detecting.detect(detector, image)

    def try_job(self, config: Config, trial: Trial) -> None:
        run_tool(self, config, trial, Oracle)


class Mmdet2(DetectingLibrary):
    versions = ">=2,<3"
    presets: Mapping[str, str] = {
        "solov2-tiny": "solov2/solov2_light_r18_fpn_3x_coco.py",
        "solov2-light": "solov2/solov2_light_r18_fpn_3x_coco.py",
        "solov2": "solov2/solov2_r50_fpn_1x_coco.py",
        "detectors": "detectors/detectors_htc_r50_1x_coco.py",
        "gfl-light": "gfl/gfl_r50_fpn_1x_coco.py",
        "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    }


class Mmdet3(DetectingLibrary):
    versions = ">=3"
    presets: Mapping[str, str] = {
        "solov2-tiny": "solov2/solov2-light_r18_fpn_ms-3x_coco.py",
        "solov2-light": "solov2/solov2-light_r18_fpn_ms-3x_coco.py",
        "solov2": "solov2/solov2_r50_fpn_1x_coco.py",
        "detectors": "detectors/detectors_htc-r50_1x_coco.py",
        "gfl-light": "gfl/gfl_r50_fpn_1x_coco.py",
        "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    }

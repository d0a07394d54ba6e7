"""Each line of mmdet as a `Library`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from torch import nn

from mmcompat.errors import UserError
from mmcompat.integrations.engine.engines import MmcvRunner, Mmengine
from mmcompat.integrations.engine.mmengine import splits as mmengine_splits
from mmcompat.integrations.mmdet import detecting, samples
from mmcompat.integrations.mmdet.trial import run_tool
from mmcompat.integrations.mmdet.v2 import splits as line2_splits
from mmcompat.integrations.mmdet.views import view_of
from mmcompat.interfaces import (
    Config,
    ConfigDialect,
    ConfigDict,
    DatasetView,
    Detection,
    Engine,
    Instance,
    Picture,
    SplitPlan,
    Trial,
)
from mmcompat.recipes import rendering
from mmcompat.recipes.dialects import line2, line3
from mmcompat.versions import package_folder, satisfied


class _Mmdet:
    def import_all(self) -> None:
        import mmdet.apis
        import mmdet.models  # noqa: F401

    def shipped(self, *parts: str) -> Path:
        """In a wheel or a source checkout."""
        package = package_folder("mmdet") or Path()
        for root in (package / ".mim", package.parent):
            if root.joinpath(*parts).exists():
                return root.joinpath(*parts)
        raise UserError(f"The mmdet in {package} has no {'/'.join(parts)}.")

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

    def try_job(self: Any, config: Config, trial: Trial) -> None:
        run_tool(self, config, trial)


class Mmdet2(_Mmdet):
    engine: Engine = MmcvRunner()
    dialect: ConfigDialect = line2
    presets: Mapping[str, str] = {
        "solov2-light": "solov2/solov2_light_r18_fpn_3x_coco.py",
        "solov2": "solov2/solov2_r50_fpn_1x_coco.py",
        "detectors": "detectors/detectors_htc_r50_1x_coco.py",
        "gfl-light": "gfl/gfl_r50_fpn_1x_coco.py",
        "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    }

    def is_installed(self) -> bool:
        return satisfied("mmdet<3")

    def base_statement(self, name: str) -> str:
        return f"import mmdet\n\n_base_ = mmdet.__path__[0] + {rendering.source('/.mim/configs/' + name)}\n"

    def splits(self, config: Config) -> list[SplitPlan]:
        return line2_splits.of_config(config)


class Mmdet3(_Mmdet):
    engine: Engine = Mmengine()
    dialect: ConfigDialect = line3
    presets: Mapping[str, str] = {
        "solov2-light": "solov2/solov2-light_r18_fpn_ms-3x_coco.py",
        "solov2": "solov2/solov2_r50_fpn_1x_coco.py",
        "detectors": "detectors/detectors_htc-r50_1x_coco.py",
        "gfl-light": "gfl/gfl_r50_fpn_1x_coco.py",
        "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    }

    def is_installed(self) -> bool:
        return satisfied("mmdet>=3")

    def base_statement(self, name: str) -> str:
        return rendering.assignments({"_base_": f"mmdet::{name}"})

    def splits(self, config: Config) -> list[SplitPlan]:
        return mmengine_splits.of_config(config, "mmdet")

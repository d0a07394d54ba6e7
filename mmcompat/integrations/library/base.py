"""A `Library` of either engine, less what only it knows."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from mmcompat.errors import UserError
from mmcompat.integrations.engine.engines import installed_engine, require_importable
from mmcompat.integrations.engine.mmcv_runner import splits as mmcv_splits
from mmcompat.integrations.engine.mmengine import splits as mmengine_splits
from mmcompat.integrations.library.trial import run_tool
from mmcompat.integrations.library.views import MmengineView
from mmcompat.interfaces import (
    Config,
    ConfigDialect,
    ConfigDict,
    DatasetView,
    Engine,
    Instance,
    Picture,
    SplitPlan,
    Trial,
)
from mmcompat.patching import without_target
from mmcompat.recipes import rendering
from mmcompat.recipes.dialects import line2, line3
from mmcompat.versions import package_folder, satisfied

# The patches without which a job may go wrong without a word.
_PROTECTIONS = {
    "validation": "the check before the first iteration",
    "dataset-build": "reports on datasets",
    "coco-read": "repairs of COCO files",
    "labels-by-name": "labels by name",
    "classwise-order": "each class's AP under its own name",
    "voc-read": "repairs of VOC files",
    "map-read": "reading label maps",
    "exif": "EXIF rotation as labelled",
    "samples": "counted replacement of samples",
    "loaders": "exact resuming",
    "losses": "stopping at a loss that is not finite",
}


class BaseLibrary:
    name: str
    versions: str  # that it stands for
    unchecked = ""

    @property
    def engine(self) -> Engine:
        return installed_engine()

    @property
    def dialect(self) -> ConfigDialect:
        return line2 if satisfied("mmcv<2") else line3

    def is_installed(self) -> bool:
        return satisfied(self.name + self.versions)

    def owns(self, config: Config) -> bool:
        """Whether a config is for a library of this name. One in pure Python has classes and no scope."""
        model = config.get("model")
        kind = model.get("type") if isinstance(model, Mapping) else None
        return (config.get("default_scope") or getattr(kind, "__module__", "").partition(".")[0]) == self.name

    def import_all(self) -> None:
        raise NotImplementedError

    def lacks(self) -> list[str]:
        absent = [patch for patch in without_target() if patch.module.startswith((f"{self.name}.", "mmdet."))]
        return [f"{_PROTECTIONS[patch.name]} (no {patch.target})" for patch in absent if patch.name in _PROTECTIONS]

    def shipped(self, *parts: str) -> Path:
        """In a wheel or a source checkout."""
        package = package_folder(self.name) or Path()
        for root in (package / ".mim", package.parent):
            if root.joinpath(*parts).exists():
                return root.joinpath(*parts)
        raise UserError(f"The {self.name} in {package} has no {'/'.join(parts)}.")

    def base_statement(self, name: str) -> str:
        if satisfied("mmcv>=2"):
            return rendering.assignments({"_base_": f"{self.name}::{name}"})
        return f"import {self.name}\n\n_base_ = {self.name}.__path__[0] + {rendering.source('/.mim/configs/' + name)}\n"

    def view(self, dataset: Any) -> DatasetView:
        return MmengineView(dataset)

    def splits(self, config: Config) -> list[SplitPlan]:
        require_importable(self)
        if satisfied("mmcv<2"):
            return mmcv_splits.of_config(config, self.build_dataset)
        return mmengine_splits.of_config(config, self.name)

    def build_dataset(self, config: Any) -> Any:
        """With mmcv 1.x, where each library has a function of its own."""
        raise NotImplementedError

    def picture_in(self, sample: object) -> Picture | None:
        return None

    def with_objects(self, raw: ConfigDict, instances: Sequence[Instance]) -> ConfigDict:
        return raw

    def try_job(self, config: Config, trial: Trial) -> None:
        run_tool(self, config, trial)

"""mmrotate 0.3, which is built on mmdet 2.x."""

from __future__ import annotations

import multiprocessing.dummy
from typing import Any, Sequence

import numpy as np
import torch

from mmcompat.integrations.library import samples
from mmcompat.integrations.library.cuda import default_to_cpu
from mmcompat.integrations.library.line2 import build_model
from mmcompat.integrations.library.start import declare_runs
from mmcompat.integrations.mmdet.libraries import DetectingLibrary
from mmcompat.interfaces import Config, ConfigDict, Instance, Picture
from mmcompat.ops.rotated_boxes import upright_hulls
from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.recipes.editing import dicts_in
from mmcompat.versions import MMCV_1

_ITS_OWN = ("RResize", "RRandomFlip", "DOTADataset", "HRSCDataset", "SARDataset")


class Mmrotate(DetectingLibrary):
    name, versions = "mmrotate", ">=0.3,<0.4"
    unchecked = "the lines of DOTA's files that its dataset passes over, and the sizes of rotated boxes"

    def owns(self, config: Config) -> bool:
        return any(node.get("type") in _ITS_OWN for node in dicts_in(config.get("data")))

    def import_all(self) -> None:
        import mmrotate.apis  # noqa: F401

    def build_dataset(self, config: Any) -> Any:
        from mmrotate.datasets import build_dataset

        return build_dataset(config)

    def picture_in(self, sample: object) -> Picture | None:
        return samples.picture_in(sample, _upright_hulls)

    def with_objects(self, raw: ConfigDict, instances: Sequence[Instance]) -> ConfigDict:
        boxes = [((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0) for (x1, y1, x2, y2), *_ in instances]
        return super().with_objects(raw, [each._replace(box=box) for each, box in zip(instances, boxes)])


def _upright_hulls(boxes: np.ndarray) -> np.ndarray:
    return upright_hulls(torch.tensor(boxes)).numpy()


LIBRARY = Mmrotate()
declare_runs(LIBRARY, "train_detector", "setup_env")
wraps("model-build", "mmrotate.models.builder:build_detector", MMCV_1)(build_model)
# Its heads pass their device as the dtype.
wraps("cuda-defaults", "mmrotate.core.anchor.anchor_generator:RotatedAnchorGenerator.single_level_grid_priors", MMCV_1)(
    default_to_cpu
)


@replaces(
    "dota-order",
    "mmrotate.datasets.dota:glob",
    MMCV_1,
    "Files are listed by name. In each disk's own order, nodes would score predictions against other images' labels.",
    local=True,
)
def list_by_name(glob: Any) -> Overlay:
    return Overlay(glob, glob=lambda *args, **kwargs: sorted(glob.glob(*args, **kwargs)))


@replaces(
    "rotated-metric",
    "mmrotate.core.evaluation.eval_map:get_context",
    MMCV_1,
    "The metric uses threads, where it would start four interpreters for each evaluation.",
    local=True,
)
def score_in_threads(get_context: Any) -> Any:
    return lambda method: multiprocessing.dummy


@replaces("cuda-calls", "mmrotate.core.bbox.samplers.rotate_random_sampler:torch", MMCV_1, local=True)
def name_the_cpu(torch: Any) -> Overlay:
    def current_device() -> object:
        return "cpu" if LIBRARY.engine.on_cpu() else torch.cuda.current_device()

    return Overlay(torch, cuda=Overlay(torch.cuda, current_device=current_device))

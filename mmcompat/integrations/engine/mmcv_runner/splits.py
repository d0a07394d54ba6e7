"""The splits that a config of mmcv 1.x uses."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, Sequence

from mmcompat.data.loading.collate import collate
from mmcompat.interfaces import Config, SplitPlan
from mmcompat.recipes.editing import leaf_datasets


def of_config(
    config: Config, build_dataset: Callable[[Any], Any], metrics: Sequence[str] | None = None
) -> list[SplitPlan]:
    """`metrics` stands in for the config's, as `tools/test.py --eval` does."""
    data = config.get("data") or {}
    asked = list(metrics or ())
    if metrics is None:
        metrics = (config.get("evaluation") or {}).get("metric") or ()
    plans = []
    for name in ("train", "val", "test"):
        if data.get(name):
            default = data.get("samples_per_gpu", 2) if name == "train" else 1
            size = (data.get(f"{name}_dataloader") or {}).get("samples_per_gpu", default)
            dataset = copy.deepcopy(data[name])
            if name != "train":
                for leaf in leaf_datasets(dataset):
                    leaf["test_mode"] = True
                    size = leaf.pop("samples_per_gpu", size)
            build, join = (
                functools.partial(_build, build_dataset, dataset),
                functools.partial(collate, samples_per_gpu=size),
            )
            plans.append(
                SplitPlan(
                    name,
                    dataset,
                    build,
                    size,
                    join,
                    scores_masks=name != "train" and "segm" in metrics,
                    is_scored=metrics != [] or name != "test",
                    metrics=asked,
                )
            )
    return plans


def _build(build_dataset: Callable[[Any], Any], dataset: Any) -> Any:
    return build_dataset(copy.deepcopy(dataset))

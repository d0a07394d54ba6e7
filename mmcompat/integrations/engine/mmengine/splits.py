"""The splits that one of mmengine's configs uses."""

from __future__ import annotations

import copy
import functools
from typing import Any

from mmcompat.data.loading.padding import require_stackable
from mmcompat.interfaces import Config, SplitPlan
from mmcompat.recipes.editing import dicts_in


def of_config(config: Config, scope: str) -> list[SplitPlan]:
    from mmengine.registry import init_default_scope

    init_default_scope(config.get("default_scope") or scope)
    names = [name for name in ("train", "val", "test") if config.get(f"{name}_dataloader")]
    return [plan(name, config[f"{name}_dataloader"], config.get(f"{name}_evaluator")) for name in names]


def plan(name: str, loader: Any, evaluator: Any) -> SplitPlan:
    """`loader` is a config or a built DataLoader."""
    dataset = loader["dataset"] if isinstance(loader, dict) else loader.dataset
    options = loader if isinstance(loader, dict) else {}
    metrics = [node for node in dicts_in(evaluator) if "type" in node and "metrics" not in node]
    scored = [metric for metric in metrics if not metric.get("format_only")]
    return SplitPlan(
        name,
        dataset if isinstance(dataset, dict) else None,
        functools.partial(_build, dataset),
        options.get("batch_size") or 1,
        functools.partial(_collate, options.get("collate_fn")),
        is_scored=bool(scored) or not metrics,
        scores_masks=any("segm" in (metric.get("metric") or ()) for metric in scored),
        drops_last=bool(options.get("drop_last") or (options.get("batch_sampler") or {}).get("drop_last")),
        is_endless="Infinite" in str((options.get("sampler") or {}).get("type")),
        metric_files=[m["ann_file"] for m in metrics if m.get("ann_file") and "Coco" in str(m["type"])],
    )


def _build(dataset: Any) -> Any:
    from mmengine.registry import DATASETS

    built = DATASETS.build(copy.deepcopy(dataset)) if isinstance(dataset, dict) else dataset
    if hasattr(built, "full_init"):
        built.full_init()
    return built


def _collate(function: Any, samples: list[Any]) -> Any:
    from mmengine.registry import FUNCTIONS

    if not callable(function):
        options = dict(function or dict(type="pseudo_collate"))
        options.pop("_scope_", None)
        kind = options.pop("type")
        function = functools.partial(FUNCTIONS.get(kind) if isinstance(kind, str) else kind, **options)
    batch = function(samples)
    require_stackable(batch)
    return batch

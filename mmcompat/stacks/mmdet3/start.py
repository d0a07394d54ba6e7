"""The start of a run."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_3, adapter
from mmcompat.stacks.common import run

_SPLITS = {"train": ("train", "val"), "val": ("val",), "test": ("test",)}


@wraps(
    "validation",
    [f"mmengine.runner.runner:Runner.{method}" for method in _SPLITS],
    LINE_3,
    "Validates every split that the run will use, before the first iteration.",
)
def begin(original: Any, runner: Any) -> Any:
    def plans() -> list[Any]:
        loaders = {name: getattr(runner, f"_{name}_dataloader") for name in _SPLITS[original.__name__]}
        return [
            adapter("splits").plan(name, loader, getattr(runner, f"_{name}_evaluator", None))
            for name, loader in loaders.items()
            if loader is not None
        ]

    run.begin(runner.cfg, original.__name__ == "train", plans)
    return original(runner)

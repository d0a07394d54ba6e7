"""The start of a run."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_3, adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.config import adopt, refuse_version_1
from mmcompat.stacks.common.datasets import is_a
from mmcompat.stacks.common.weights import unwrapped

_KEPT = "`--resume` keeps `load_from` for a first run, which has nothing to resume."
_load_from_as_written: dict[str | None, str] = {}  # by config file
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

    current = run.begin(runner.cfg, original.__name__ == "train", plans)
    current.model = unwrapped(runner.model)
    with run.until_the_end():
        if not runner._has_loaded:
            _choose_start(current, runner)
        built = getattr(getattr(runner, f"_{original.__name__}_loop"), "dataloader", None)
        if built is not None:  # by a script that touched the loop before the run
            current.adopt_loader(built)
        return original(runner)


def _choose_start(current: run.Run, runner: Any) -> None:
    from mmcompat.stacks.common import resume

    name, weights = None, runner._load_from
    if current.training:
        # tools/train.py clears load_from under --resume, which would rob a first run of its weights.
        explicit = runner._load_from if runner._resume else None
        weights = None if explicit else runner._load_from or _cleared_load_from(runner)
        hook: Any = next((vars(hook) for hook in runner.hooks if is_a(hook, "CheckpointHook")), {})
        places = resume.latest.SaveLocations(runner.work_dir, hook.get("out_dir"), hook.get("filename_tmpl"), weights)
        wish = resume.ResumeRequest(explicit, bool(runner._resume), places)
        name = resume.decide(current, wish, runner.seed)
        runner._resume = name is not None
    runner._load_from = name or resume.share(weights)


def _cleared_load_from(runner: Any) -> str | None:
    return _load_from_as_written.get(runner.cfg.filename) if runner._resume else None


@wraps("first-run-weights", "mmengine.config.config:Config.__setattr__", LINE_3, _KEPT)
def remember_load_from(original: Any, config: Any, name: str, value: Any) -> None:
    if name == "load_from" and value is None and config.get("resume") and config.get("load_from"):
        _load_from_as_written[config.filename] = config["load_from"]
    original(config, name, value)


@wraps(
    "same-job", "mmengine.runner.runner:Runner.setup_env", LINE_3, "Ranks that differ in their job stop at the start."
)
def compare_ranks(original: Any, runner: Any, env_cfg: Any) -> None:
    from mmcompat.stacks.common.same_job import require_same_job

    refuse_version_1(runner.cfg)
    adopt(runner.cfg)  # the tool may have changed it since it was read
    original(runner, env_cfg)
    require_same_job(runner.cfg)

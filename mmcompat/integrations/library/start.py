"""Finding the start of a run in a library of mmcv 1.x. Its tools build a dataset before any runner."""

from __future__ import annotations

import functools
import itertools
import logging
import sys
from pathlib import Path
from typing import Any, Sequence

from mmcompat import log, settings
from mmcompat.checkpoints.latest import SaveLocations
from mmcompat.distributed.peers import peer_failures
from mmcompat.errors import explaining_lack_of_memory
from mmcompat.integrations.engine.mmcv_runner import splits
from mmcompat.integrations.engine.mmcv_runner.resuming import iterations_done
from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.integrations.library.cuda import cuda_means_cpu
from mmcompat.interfaces import Config, SplitPlan
from mmcompat.patching import Original, arguments, wraps
from mmcompat.recipes import reading
from mmcompat.recipes.editing import leaf_datasets
from mmcompat.structure import leaves
from mmcompat.training import resuming
from mmcompat.training.run import Run, current_run
from mmcompat.training.same_job import require_same_job
from mmcompat.versions import MMCV_1, satisfied


def declare_runs(library: BaseLibrary, train: str, setup: str, versions_with_setup: Sequence[str] = ()) -> None:
    """`train` is the name of its function in `apis.train`, and `setup` that of a module in `utils`."""
    wraps("validation", f"{library.name}.utils.{setup}:setup_multi_processes", [*MMCV_1, *versions_with_setup])(
        _note_config
    )
    for target, wrapper in (
        ("datasets.builder:build_dataset", _begin_at_first_dataset),
        (f"apis.train:{train}", _train),
    ):
        wraps("validation", f"{library.name}.{target}", MMCV_1)(functools.partial(wrapper, library))


def _note_config(original: Original, cfg: Config) -> None:
    reading.refuse_version_1(cfg)
    original(cfg)
    reading.adopt(cfg)
    train = (cfg.get("data") or {}).get("train")
    if len(cfg.get("workflow") or ()) == 2 and isinstance(train, dict) and "dataset" not in train:
        vars(train)["dataset"] = {}  # for a workflow with 'val', the tool looks there even where it need not
    # tools/train.py is about to overwrite `auto_resume` with its flag.
    cfg.__dict__.update(mmcompat_awaits_dataset=True, mmcompat_auto_resume=bool(cfg.get("auto_resume")))


def _begin_at_first_dataset(library: BaseLibrary, original: Original, cfg: Any, default_args: Any = None) -> Any:
    part = cfg[0] if isinstance(cfg, (list, tuple)) and cfg else cfg
    for config in () if settings.are_fixed() else reading.owners_of(part):
        # The tools keep their parsed flags to themselves.
        if vars(config).get("mmcompat_awaits_dataset", _is_early_tool()):
            config.__dict__.update(mmcompat_awaits_dataset=False)
            if cfg is config.data.get("train"):
                _begin(library, config, ["train"] if _flag_values("--no-validate") is not None else ["train", "val"])
            elif cfg is config.data.get("test"):
                _begin(library, config, ["test"], _flag_values("--eval") or [])
    with reading.settings_of_part(part):
        return original(cfg, default_args)


def _is_early_tool() -> bool:
    """One that announces its config nowhere."""
    return satisfied("mmdet<2.21") and Path(sys.argv[0] if sys.argv else "").name in ("train.py", "test.py")


def _train(library: BaseLibrary, original: Original, *args: Any, **kwargs: Any) -> Any:
    call, run = arguments(original, *args, **kwargs).arguments, current_run()
    config = call["cfg"]
    if run is None or run.config is not config:
        # A script built its own training set, which need not be the config's.
        trained = call["dataset"][0] if isinstance(call["dataset"], (list, tuple)) else call["dataset"]
        run = _begin(library, config, ["train", "val"] if call["validate"] else ["train"], built=trained)
    with run.active(), cuda_means_cpu(call["model"]):
        automatic = bool(config.get("auto_resume") or vars(config).get("mmcompat_auto_resume"))
        locations = SaveLocations.of(config.work_dir, library.dialect.saving(config), config.get("load_from"))
        request = resuming.ResumeRequest(config.get("resume_from") or None, automatic, locations)
        config.resume_from, config.auto_resume = resuming.decide(run, request, config.get("seed") or 0), False
        if run.resumed is None:
            config.load_from = resuming.share(run, config.get("load_from") or None)
        elif config.get("runner", {}).get("type") == "IterBasedRunner":
            run.resumed = dict(run.resumed, iter=iterations_done(run.resumed))
        return original(*args, **kwargs)


@wraps(
    "test-failures",
    [f"{name}.apis.test:{count}_gpu_test" for name in ("mmdet", "mmseg") for count in ("single", "multi")],
    MMCV_1,
    "A lack of memory, or a lost peer, ends an evaluation with a message.",
)
def evaluate_explained(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    run = current_run()
    with run.active() if run is not None and not run.training else peer_failures(), explaining_lack_of_memory():  # noqa: SIM117
        with cuda_means_cpu(model):
            return original(model, *args, **kwargs)


def _begin(
    library: BaseLibrary, config: Config, names: list[str], metrics: list[str] | None = None, built: Any = None
) -> Run:
    def plans() -> list[SplitPlan]:
        chosen = [plan for plan in splits.of_config(config, library.build_dataset, metrics) if plan.name in names]
        for plan in chosen:
            if plan.name == "train" and built is not None and not _is_built_from(built, plan.config):
                plan.config, plan.build = None, lambda: built
        return chosen

    run = Run(config, library.engine, library, "train" in names)
    with run.active():
        require_same_job(config, library.dialect)
        run.prepare(plans)
    run.make_current()
    return run


def _is_built_from(dataset: Any, config: Any) -> bool:
    files = [str(getattr(leaf, "ann_file", getattr(leaf, "img_dir", ""))) for leaf in leaves(dataset)]
    named = [str(leaf.get("ann_file", leaf.get("img_dir"))) for leaf in leaf_datasets(config)]
    return len(files) == len(named) and all(map(str.endswith, files, named))


def _flag_values(flag: str) -> list[str] | None:
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for place, word in enumerate(words):
        if len(word) > 3 and flag.startswith(word):  # argparse takes any prefix that is unique
            return list(itertools.takewhile(lambda value: not value.startswith("--"), words[place + 1 :]))
    return None


@log.route_to
def _run_logger() -> logging.Logger | None:
    return next((each for each in map(logging.getLogger, ("mmdet", "mmseg", "mmrotate")) if each.handlers), None)

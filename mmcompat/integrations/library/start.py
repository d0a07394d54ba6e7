"""Finding the start of a run. This line's tools have no runner yet when they build their first dataset."""

from __future__ import annotations

import itertools
import logging
import re
import sys
from pathlib import Path
from typing import Any, Iterator

from mmcompat import log, settings
from mmcompat.checkpoints.latest import SaveLocations
from mmcompat.distributed.peers import peer_failures
from mmcompat.errors import explaining_lack_of_memory
from mmcompat.integrations.engine.mmcv_runner.resuming import iterations_done
from mmcompat.integrations.mmdet.libraries import Mmdet2
from mmcompat.integrations.mmdet.v2 import splits
from mmcompat.interfaces import Config, SplitPlan
from mmcompat.patching import Original, arguments, around_import, wraps
from mmcompat.recipes import reading
from mmcompat.recipes.editing import leaf_datasets
from mmcompat.structure import leaves
from mmcompat.training import resuming
from mmcompat.training.run import Run, current_run
from mmcompat.training.same_job import require_same_job
from mmcompat.versions import MMCV_1


@wraps("validation", "mmdet.utils.setup_env:setup_multi_processes", MMCV_1)
def note_config(original: Original, cfg: Config) -> None:
    reading.refuse_version_1(cfg)
    original(cfg)
    reading.adopt(cfg)
    train = (cfg.get("data") or {}).get("train")
    if len(cfg.get("workflow") or ()) == 2 and isinstance(train, dict) and "dataset" not in train:
        vars(train)["dataset"] = {}  # for a workflow with 'val', the tool looks there even where it need not
    # tools/train.py is about to overwrite `auto_resume` with its flag.
    cfg.__dict__.update(mmcompat_awaits_dataset=True, mmcompat_auto_resume=bool(cfg.get("auto_resume")))


@wraps("validation", "mmdet.datasets.builder:build_dataset", MMCV_1)
def begin_at_first_dataset(original: Original, cfg: Any, default_args: Any = None) -> Any:
    part = cfg[0] if isinstance(cfg, (list, tuple)) and cfg else cfg
    for config in () if settings.are_fixed() else reading.owners_of(part):
        # The tools keep their parsed flags to themselves.
        if config.__dict__.pop("mmcompat_awaits_dataset", False):
            if cfg is config.data.get("train"):
                _begin(config, ["train"] if _flag_values("--no-validate") is not None else ["train", "val"])
            elif cfg is config.data.get("test"):
                _begin(config, ["test"], _flag_values("--eval") or [])
    with reading.settings_of_part(part):
        return original(cfg, default_args)


@wraps("validation", "mmdet.apis.train:train_detector", MMCV_1)
def train_as_a_run(original: Original, *args: Any, **kwargs: Any) -> Any:
    call, run = arguments(original, *args, **kwargs).arguments, current_run()
    config = call["cfg"]
    if run is None or run.config is not config:
        # A script built its own training set, which need not be the config's.
        trained = call["dataset"][0] if isinstance(call["dataset"], (list, tuple)) else call["dataset"]
        run = _begin(config, ["train", "val"] if call["validate"] else ["train"], built=trained)
    with run.active():
        automatic = bool(config.get("auto_resume") or vars(config).get("mmcompat_auto_resume"))
        locations = SaveLocations.of(config.work_dir, Mmdet2.dialect.saving(config), config.get("load_from"))
        request = resuming.ResumeRequest(config.get("resume_from") or None, automatic, locations)
        config.resume_from, config.auto_resume = resuming.decide(run, request, config.get("seed") or 0), False
        if run.resumed is None:
            config.load_from = resuming.share(run, config.get("load_from") or None)
        elif config.get("runner", {}).get("type") == "IterBasedRunner":
            run.resumed = dict(run.resumed, iter=iterations_done(run.resumed))
        return original(*args, **kwargs)


@wraps(
    "test-failures",
    [f"mmdet.apis.test:{count}_gpu_test" for count in ("single", "multi")],
    MMCV_1,
    "A lack of memory, or a lost peer, ends an evaluation with a message.",
)
def evaluate_explained(original: Original, *args: Any, **kwargs: Any) -> Any:
    run = current_run()
    with run.active() if run is not None and not run.training else peer_failures(), explaining_lack_of_memory():
        return original(*args, **kwargs)


def _begin(config: Config, names: list[str], metrics: list[str] | None = None, built: Any = None) -> Run:
    def plans() -> list[SplitPlan]:
        chosen = [plan for plan in splits.of_config(config, metrics) if plan.name in names]
        for plan in chosen:
            if plan.name == "train" and built is not None and not _is_built_from(built, plan.config):
                plan.config, plan.build = None, lambda: built
        return chosen

    run = Run(config, Mmdet2.engine, Mmdet2(), "train" in names)
    with run.active():
        require_same_job(config, Mmdet2.dialect)
        run.prepare(plans)
    run.make_current()
    return run


def _is_built_from(dataset: Any, config: Any) -> bool:
    files = [str(getattr(leaf, "ann_file", "")) for leaf in leaves(dataset)]
    named = [str(leaf.get("ann_file")) for leaf in leaf_datasets(config)]
    return len(files) == len(named) and all(map(str.endswith, files, named))


def _flag_values(flag: str) -> list[str] | None:
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for place, word in enumerate(words):
        if len(word) > 3 and flag.startswith(word):  # argparse takes any prefix that is unique
            return list(itertools.takewhile(lambda value: not value.startswith("--"), words[place + 1 :]))
    return None


@around_import(
    "local-rank",
    "mmdet.apis",
    [*MMCV_1, "torch>=2"],
    "`dist_train.sh` works, whose launcher now writes `--local-rank`.",
)
def accept_new_flag() -> Iterator[None]:
    """Before the tool parses its arguments, unless it knows the new spelling."""
    script = Path(sys.argv[0] if sys.argv else "")
    if (
        any(word.startswith("--local-rank") for word in sys.argv)
        and script.is_file()
        and b"--local-rank" not in script.read_bytes()
    ):
        sys.argv[:] = [re.sub("^--local-rank", "--local_rank", word) for word in sys.argv]
    yield


@log.route_to
def _run_logger() -> logging.Logger | None:
    logger = logging.getLogger("mmdet")
    return logger if logger.handlers else None

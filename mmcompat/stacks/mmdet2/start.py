"""Finding the start of a run. This line's tools have no runner yet when they build their first dataset."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from mmcompat.distributed.peers import peer_failures
from mmcompat.errors import explaining_lack_of_memory
from mmcompat.patching import arguments, wraps
from mmcompat.stacks import LINE_2, adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.config import adopt, refuse_version_1, settings_of_part
from mmcompat.stacks.mmdet2.resuming import iterations_done

_auto_resume_as_written: set[str] = set()  # config files
_REASON = "Validates every split that the run will use, before the first iteration."
_awaited: list[Any] = []  # the config of a tool that has yet to build a dataset


@wraps("validation", "mmdet.utils.setup_env:setup_multi_processes", LINE_2, _REASON)
def note_config(original: Any, cfg: Any) -> None:
    refuse_version_1(cfg)
    original(cfg)
    _awaited[:] = [cfg]
    if cfg.get("auto_resume"):  # tools/train.py is about to overwrite it with its flag
        _auto_resume_as_written.add(cfg.filename)


@wraps("validation", "mmdet.datasets.builder:build_dataset", LINE_2, _REASON)
def begin_at_first_dataset(original: Any, cfg: Any, default_args: Any = None) -> Any:
    config = _awaited.pop() if _awaited else None
    # The tools keep their parsed flags to themselves.
    if config is not None and cfg is config.data.get("train"):
        _begin(config, ["train"] if _flag_values("--no-validate") is not None else ["train", "val"])
    elif config is not None and cfg is config.data.get("test"):
        _begin(config, ["test"], _flag_values("--eval") or [])
    with settings_of_part(cfg):
        return original(cfg, default_args)


@wraps("validation", "mmdet.apis.train:train_detector", LINE_2, _REASON)
def begin_in_a_script(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs).arguments
    if run.current is None or run.current.config is not call["cfg"]:
        # The script built its own training set, which need not be the config's.
        trained = call["dataset"][0] if isinstance(call["dataset"], (list, tuple)) else call["dataset"]
        _begin(call["cfg"], ["train", "val"] if call["validate"] else ["train"], built=trained)
    adopt(call["cfg"])
    with run.until_the_end():
        _choose_start(call["cfg"])
        return original(*args, **kwargs)


def _choose_start(config: Any) -> None:
    from mmcompat.stacks.common import resume

    assert run.current is not None
    automatic = bool(config.get("auto_resume")) or config.filename in _auto_resume_as_written
    wish = resume.ResumeRequest(config.get("resume_from") or None, automatic, resume.places_of(config, config.work_dir))
    config.resume_from, config.auto_resume = resume.decide(run.current, wish, config.get("seed") or 0), False
    if run.current.resumed is None:
        config.load_from = resume.share(config.get("load_from") or None)
    elif config.get("runner", {}).get("type") == "IterBasedRunner":
        run.current.resumed = dict(run.current.resumed, iter=iterations_done(run.current.resumed))


def _begin(config: Any, names: list[str], metrics: list[str] | None = None, built: Any = None) -> None:
    def plans() -> list[Any]:
        chosen = [plan for plan in adapter("splits").of_config(config, metrics) if plan.name in names]
        for plan in chosen:
            if plan.name == "train" and built is not None and not _is_built_from(built, plan.config):
                plan.config, plan.build = None, lambda: built
        return chosen

    from mmcompat.stacks.common.same_job import require_same_job

    require_same_job(config)
    run.begin(config, "train" in names, plans)


def _is_built_from(dataset: Any, config: Any) -> bool:
    from mmcompat.recipes.editing import leaf_datasets
    from mmcompat.stacks.common.datasets import leaves

    files = [str(getattr(leaf, "ann_file", "")) for leaf in leaves(dataset)]
    named = [str(leaf.get("ann_file")) for leaf in leaf_datasets(config)]
    return len(files) == len(named) and all(map(str.endswith, files, named))


def _flag_values(flag: str) -> list[str] | None:
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for place, word in enumerate(words):
        if len(word) > 3 and flag.startswith(word):  # argparse takes any prefix that is unique
            return list(itertools.takewhile(lambda value: not value.startswith("--"), words[place + 1 :]))
    return None


@wraps(
    "test-failures",
    [f"mmdet.apis.test:{count}_gpu_test" for count in ("single", "multi")],
    LINE_2,
    "A lack of memory, or a lost peer, ends an evaluation with a message.",
)
def evaluate_explained(original: Any, *args: Any, **kwargs: Any) -> Any:
    with peer_failures(), explaining_lack_of_memory():
        return original(*args, **kwargs)

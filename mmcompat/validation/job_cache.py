"""A job's report, kept for as long as its config, its files and the user's code stay the same."""

from __future__ import annotations

import os
import sys
from typing import Any, Sequence

from mmcompat import cache, settings
from mmcompat.interfaces import Config, SplitPlan
from mmcompat.recipes.editing import dicts_in, plain
from mmcompat.structure import leaves, steps
from mmcompat.validation.inputs import CheckedDataset
from mmcompat.versions import OPENMMLAB, installed

# These differ between the ranks and the restarts of one job.
_OF_ONE_START = (
    "work_dir",
    "launcher",
    "resume",
    "auto_resume",
    "resume_from",
    "load_from",
    "seed",
    "randomness",
    "local_rank",
)


def key_of(config: Config, plans: Sequence[SplitPlan], *more: object) -> str:
    splits = [(p.name, plain(p.config), p.batch_size, p.is_scored, p.scores_masks, p.metric_files) for p in plans]
    parts = {key: plain(value) for key, value in config.items() if key not in _OF_ONE_START}
    versions = list(map(installed, ("mmcompat", "torch", *OPENMMLAB)))
    return cache.digest(cache.own_code(), versions, os.getcwd(), settings.current(), splits, parts, more)


def read(key: str) -> Any:
    files = cache.read(f"read-{key}")
    return None if files is None else cache.read(f"report-{cache.digest(key, cache.stamps(files))}")


def write(key: str, files: Sequence[str], report: Any, started: int) -> None:
    stamps = cache.stamps(files)
    if max(stamps, default=(0,))[0] < started:  # nothing changed while it was being checked
        cache.write(f"read-{key}", files)
        cache.write(f"report-{cache.digest(key, stamps)}", report)


def files_behind(config: Config, plan: SplitPlan, dataset: Any, datasets: Sequence[CheckedDataset]) -> list[str]:
    named = [
        value
        for node in dicts_in([plan.config, config.get("model"), dict(weights=config.get("load_from"))])
        for value in node.values()
    ]
    parts = [dataset, *leaves(dataset)]
    parts += [step for part in parts for step in steps(getattr(part, "pipeline", None))]
    named += [
        getattr(sys.modules.get(kind.__module__), "__file__", None)
        for kind in {k for p in parts for k in type(p).__mro__}
    ]
    named += cache.own_code()  # some is imported only when it is used
    named += [getattr(leaf, "proposal_file", None) for leaf in leaves(dataset)]
    paths = [*plan.metric_files, *(value for value in named if isinstance(value, str) and os.path.isfile(value))]
    for leaf, checked in zip(leaves(dataset), datasets):
        paths += [checked.table.source, *(path for s in checked.samples for path in (s.image, s.map) if path)]
        if hasattr(leaf, "mmcompat_voc"):
            paths += [
                os.path.join(leaf.mmcompat_voc.documents.root, f"{row['id']}.xml") for row in checked.table.images
            ]
    return paths

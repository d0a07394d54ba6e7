"""Counting, in the log, the samples that were replaced."""

from __future__ import annotations

import functools
import logging
from typing import Any

from mmcompat.log import say, say_once
from mmcompat.stacks import adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.datasets import leaves
from mmcompat.stacks.common.events import on

_EVERY = 500  # iterations, for runs that have no epochs


@on("after_train_iter")
def now_and_then(runner: Any) -> None:
    if run.current is not None and ((runner.iter + 1) % _EVERY == 0 or runner.iter + 1 == runner.max_iters):
        log_replacements(runner)


@on("after_train_epoch", when="before")
def log_replacements(runner: Any) -> None:
    from mmcompat.distributed.group import from_every_rank

    for dataset in leaves(adapter("api").train_loader(runner).dataset) if run.current is not None else ():
        resampler = getattr(dataset, "mmcompat_resampler", None)
        if resampler is None:
            continue
        name_of = functools.partial(adapter("dataset_view").name_of, dataset)
        counts = from_every_rank((int(resampler.rejections.sum()), resampler.skipped.nonzero().flatten().tolist()))
        resampler.rejections.zero_()
        rejections = sum(count for count, _ in counts)
        if rejections:
            say(f"the pipeline rejected a sample {rejections:,} times since the last count; each was replaced")
        skipped = sorted({index for _, indices in counts for index in indices})
        resampler.require_few(skipped, name_of)
        for index in skipped:
            say_once(f"skipped the bad sample {name_of(index)}", logging.WARNING)

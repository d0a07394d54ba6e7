"""The ranks' part of `mmcompat rehearse`. Its config imports this, which cuts each epoch short and times it."""

from __future__ import annotations

import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any, Iterator

import psutil
import torch

from mmcompat.data.loading.order import SeededBatch, SeededBatches
from mmcompat.distributed import group
from mmcompat.stacks import adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.datasets import after_build
from mmcompat.stacks.common.events import on

_CANDIDATES = 24
_EVALUATED_A_RANK = 4
_PIXEL_WEIGHT = 100  # an image's element becomes far more activations than a mask's does
_step_ends: list[float] = []
_facts: dict[str, Any] = {"val_images": 0, "evaluated": 0}


class _Miniature(SeededBatches):
    """The largest batch twice, which also warms everything up, and then ordinary ones."""

    largest: SeededBatch
    steps: int

    def ordinary(self) -> Iterator[SeededBatch]:
        while True:
            yield from SeededBatches.__iter__(self)

    def __iter__(self) -> Iterator[SeededBatch]:
        return itertools.islice(itertools.chain([self.largest] * 2, self.ordinary()), self.steps)


def _size(node: Any) -> int:
    """In proportion to the memory that a sample takes."""
    node = node.data if hasattr(node, "cpu_only") else node
    if torch.is_tensor(node):
        return node.numel() * _PIXEL_WEIGHT
    if hasattr(node, "masks") and hasattr(node, "height"):
        return int(len(node) * node.height * node.width)
    children = node.values() if hasattr(node, "values") else node if isinstance(node, (list, tuple)) else ()
    return sum(map(_size, children))


@after_build.append
def shorten_evaluation(dataset: Any, training: bool) -> None:
    if not training and run.current is not None:
        _facts["val_images"] += len(dataset)
        adapter("dataset_view").keep_first(dataset, _EVALUATED_A_RANK * group.world_size())
        _facts["evaluated"] += len(dataset)


@on("before_train_epoch")
def shorten_epoch(runner: Any) -> None:
    assert run.current is not None and run.current.batches is not None
    started, loader = time.time(), adapter("api").train_loader(runner)
    batches: Any = run.current.batches
    batches.__class__ = _Miniature
    candidates = list(itertools.islice(batches.ordinary(), 1 if run.current.resumed else _CANDIDATES))
    batches.largest = max(candidates, key=lambda batch: _size([loader.dataset[index] for index in batch]))
    batches.steps = 1 if run.current.resumed else 2 + run.current.config["rehearsal"]["steps"]
    _facts.update(epoch_length=len(batches), batch_size=len(batches.largest), threads=torch.get_num_threads())
    _facts["start"] = started - psutil.Process().create_time()
    _step_ends.append(time.time())


@on("after_train_iter")
def time_step(runner: Any) -> None:
    _step_ends.append(time.time())


@on("after_run", when="before")
def report(runner: Any) -> None:
    assert run.current is not None
    ended, steps = time.time(), _step_ends
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    workers = sum(child.memory_full_info().uss for child in psutil.Process().children())
    gpu_peak = 0 if adapter("api").on_cpu() else torch.cuda.max_memory_reserved()
    peaks = group.from_every_rank((peak, workers, gpu_peak))
    if group.rank() == 0 and not run.current.resumed:
        saved = os.path.getmtime(Path(runner.work_dir, "epoch_1.pth"))
        _facts.update(step=(steps[-1] - steps[2]) / (len(steps) - 3), save=max(0, saved - steps[-1]))
        _facts.update(zip(("peak", "workers", "gpu_peak"), map(max, zip(*peaks))), ranks=group.world_size())
        _facts["evaluation"] = ended - max(saved, steps[-1])
        Path(runner.work_dir, "rehearsal.json").write_text(json.dumps(_facts))

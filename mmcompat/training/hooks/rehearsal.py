"""The ranks' part of `mmcompat rehearse`. It cuts each epoch short, and times it."""

from __future__ import annotations

import itertools
import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

import psutil
import torch

from mmcompat.data.loading.order import SeededBatch, SeededBatches
from mmcompat.distributed import group, routes
from mmcompat.interfaces import DatasetView, RunnerView
from mmcompat.training.hooks.base import Hook

if TYPE_CHECKING:
    from mmcompat.training.run import Run

REHEARSAL_KEY = "mmcompat_rehearsal"  # in the config: how many steps to time
_CANDIDATES = 24
_PROBE_BYTES = 2**25
_EVALUATED_A_RANK = 4
_PIXEL_WEIGHT = 100  # an image's element becomes far more activations than a mask's does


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


class Rehearsal(Hook):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._step_ends: list[float] = []
        self._waits: list[float] = []
        self._facts: dict[str, Any] = {"val_images": 0, "evaluated": 0}
        run.data.after_build = self._shorten_evaluation

    def _shorten_evaluation(self, view: DatasetView) -> None:
        if not view.layout().training:
            self._facts["val_images"] += len(view.dataset)
            view.keep_first(_EVALUATED_A_RANK * group.world_size())
            self._facts["evaluated"] += len(view.dataset)

    def epoch_starts(self, runner: RunnerView) -> None:
        started, dataset, is_resumed = time.time(), runner.train_loader().dataset, self.run.resumed is not None
        batches: Any = self.run.batches
        batches.__class__ = _Miniature
        candidates = list(itertools.islice(batches.ordinary(), 1 if is_resumed else _CANDIDATES))
        batches.largest = max(candidates, key=lambda batch: _size([dataset[index] for index in batch]))
        batches.steps = 1 if is_resumed else 2 + self.run.config[REHEARSAL_KEY]
        self._facts.update(epoch_length=len(batches), batch_size=len(batches.largest), threads=torch.get_num_threads())
        self._facts["start"] = started - psutil.Process().create_time()
        self._step_ends.append(time.time())

    def step_is_done(self, runner: RunnerView) -> None:
        self._step_ends.append(time.time())
        self._waits.append(self.run.exchange.seconds_waited)

    def run_ends(self, runner: RunnerView) -> None:
        ended, steps, facts = time.time(), self._step_ends, self._facts
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        workers = sum(child.memory_full_info().uss for child in psutil.Process().children())
        gpu_peak = 0 if self.run.engine.on_cpu() else torch.cuda.max_memory_reserved()
        peaks = group.from_every_rank((peak, workers, gpu_peak))
        if self.run.resumed is not None:
            return
        here, nodes = group.ranks_sharing(group.node_name()), len(group.distinct([group.node_name()]))
        if nodes > 1 and self.run.exchange.averager is not None:
            size = sum(4 * parameter.numel() for parameter in runner.model.parameters() if parameter.requires_grad)
            facts.update(link=_bytes_a_second(nodes), nodes=nodes, gradient_bytes=size, way=self.run.settings.gradients)
            facts["waited"] = statistics.mean(self._waits[2:])
        if group.rank() == 0:
            saved = os.path.getmtime(Path(runner.work_dir, "epoch_1.pth"))
            facts.update(step=(steps[-1] - steps[2]) / (len(steps) - 3), save=max(0, saved - steps[-1]))
            facts.update(zip(("peak", "workers", "gpu_peak"), map(max, zip(*peaks))), ranks=group.world_size())
            facts["evaluation"] = ended - max(saved, steps[-1])
        facts = dict(group.from_rank(0, facts), ranks_here=len(here))
        if group.rank() == here[0]:
            Path(runner.work_dir, "rehearsal.json").write_text(json.dumps(facts))


def _bytes_a_second(nodes: int) -> float:
    """Each way, on the route that gradients take."""
    route, probe = routes.best_route(), torch.zeros(_PROBE_BYTES // 4)
    route(probe[:1])()
    started = time.perf_counter()
    route(probe)()
    return _PROBE_BYTES * 2 * (1 - 1 / nodes) / (time.perf_counter() - started)

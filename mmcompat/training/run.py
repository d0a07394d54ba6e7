"""`Run` owns all the state of one train or test run."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import logging
from typing import Any, Callable, Iterator, Sequence

from torch import Tensor, nn
from torch.utils.data import DataLoader

from mmcompat import log, settings
from mmcompat.checkpoints.run_state import SavedRunState
from mmcompat.data.building import JobData, StockOrder, job_data
from mmcompat.data.loading.order import SeededBatches
from mmcompat.distributed import group, peers, threads
from mmcompat.distributed.accumulated import Gradients
from mmcompat.distributed.averaging import Feedback
from mmcompat.distributed.claims import Claim
from mmcompat.distributed.signals import heed_sigterm_from_parent_only
from mmcompat.errors import explaining_lack_of_memory
from mmcompat.interfaces import Config, ConfigDict, Engine, Library, RunnerView, SplitPlan
from mmcompat.recipes.reading import settings_of
from mmcompat.structure import leaves
from mmcompat.training.hooks import Hook, hooks_for
from mmcompat.training.hooks.exchange import Exchange
from mmcompat.tuning.machine import keep_freed_memory
from mmcompat.validation.job import validate_run

# How a patch that is handed no runner finds its run.
_current: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)


def current_run() -> Run | None:
    return _current.get()


@dataclasses.dataclass
class Position:
    """Where training stands. A checkpoint keeps this."""

    saved: SavedRunState = dataclasses.field(default_factory=SavedRunState)
    seed: int = 0  # this rank's
    batches_done_before: int = 0  # of the epoch that the run resumes in
    # 2.x counts a save inside an iteration as if that iteration were still to come. This corrects its meta.
    counters: dict[str, int] = dataclasses.field(default_factory=dict)
    accumulated: list[Gradients] = dataclasses.field(default_factory=list)  # about to be saved or restored
    feedback: Feedback = dataclasses.field(default_factory=dict)  # likewise
    saved_after: int = -1  # iterations
    interim_checkpoint: str | None = None  # one that a SIGTERM left, and that the next save supersedes


class Run:
    def __init__(self, config: Config, engine: Engine, library: Library | None, training: bool) -> None:
        self.config, self.engine, self.library, self.training = config, engine, library, training
        self.settings = settings_of(config)
        self.data, self.position = JobData(), Position()
        # Of the first dataset that it loads from.
        self.classes: Sequence[str] | None = None
        self.stock_order: StockOrder | None = None
        self.batches: SeededBatches | None = None
        self.resumed_from: str | None = None
        self.resumed: ConfigDict | None = None  # that checkpoint's meta
        self.shared_checkpoints: dict[str, ConfigDict] = {}  # by the name that upstream is about to ask for
        self.model: nn.Module | None = None
        self.batch: object = None
        self.loss: Tensor | None = None  # of the last step, on this rank
        self.seen_in_graphs: set[int] = set()  # the parameters' ids
        self.datasets: list[Any] = []  # of its loaders
        self.stepping: RunnerView | None = None  # during a training step
        self.claim: Claim | None = None
        self.exchange = Exchange(self)
        self.hooks: list[Hook] = hooks_for(self)
        self._loader_workers = 0

    def make_current(self) -> None:
        """Until another run is. The tools of mmcv 1.x begin a run in one call, and go on in others."""
        _current.set(self)
        job_data.set(self.data)
        peers.set_resting(False)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        former = current_run()
        self.make_current()
        try:
            with settings.fixed(self.settings), peers.peer_failures(), explaining_lack_of_memory():
                yield
        except BaseException:
            peers.leave_without_rest()
            raise
        else:
            peers.set_resting(former in (None, self))
        finally:
            if self.claim is not None:
                self.claim.release()
            for hook in self.hooks:
                hook.close()
            log.forget()
            # Another is still going on if, say, one of its hooks started this evaluation.
            outer = None if former is self else former
            _current.set(outer)
            job_data.set(outer.data if outer else None)

    def prepare(self, plans: Callable[[], Sequence[SplitPlan]]) -> None:
        """Collective. Checks the splits that it will use."""
        for lacking in self.library.lacks() if self.library else ():
            log.say_once(f"with this copy of its library, the run lacks {lacking}", logging.WARNING)
        if self.library is None and self.config.get("model"):
            log.say_once("its data is not checked, since the config is for no library that is covered", logging.WARNING)
        if self.settings.validate and self.library is not None:
            validate_run(self.library, self.config, plans(), self.data)
        if self.settings.tuning and self.engine.on_cpu():
            keep_freed_memory()

    def adopt_loader(self, loader: DataLoader[Any]) -> int:
        """A run's first loader is the one that it trains or tests on. Gives the most workers that any has."""
        if self.classes is None:
            dataset = leaves(loader.dataset)[0]
            self.classes = getattr(dataset, "CLASSES", None) or getattr(dataset, "metainfo", {}).get("classes") or ()
            self.stock_order = getattr(dataset, "mmcompat_stock_order", None)
            if self.training and loader.batch_sampler is not None:
                # Fixed attributes of a DataLoader can be set only past its own __setattr__.
                self.batches = vars(loader)["batch_sampler"] = self._seeded(loader.batch_sampler)
        self.datasets.append(loader.dataset)
        self._loader_workers = max(self._loader_workers, loader.num_workers)
        return self._loader_workers

    def _seeded(self, inner: Any) -> SeededBatches:
        batches, saved = SeededBatches(inner, self.position.seed, group.rank()), self.position.saved
        sampler = next(
            (s for s in (getattr(inner, "sampler", None), inner) if isinstance(getattr(s, "seed", None), int)), None
        )
        if sampler is not None:
            saved.sampler_seed = sampler.seed = sampler.seed if saved.sampler_seed is None else saved.sampler_seed
        if self.resumed is not None and "Infinite" in type(sampler).__name__:
            batches.skip = self.position.batches_done_before = self.resumed["iter"]
        return batches


def prepare_loader(loader: DataLoader[Any], on_cpu: bool) -> None:
    """For any loader that upstream builds, in a run or not."""
    run = current_run()
    loader.worker_init_fn = WorkerStart(loader.worker_init_fn)
    workers = loader.num_workers if run is None else run.adopt_loader(loader)
    if on_cpu:
        threads.allot(workers)


class WorkerStart:
    """A loader's `worker_init_fn`. Unpickling it imports mmcompat, which is what switches a spawned worker on."""

    def __init__(self, inner: Callable[[int], None] | None) -> None:
        self.inner, self.settings = inner, settings.current()

    def __call__(self, worker: int) -> None:
        settings.use(self.settings)
        heed_sigterm_from_parent_only()
        if self.inner is not None:
            self.inner(worker)

"""The train or test run that is in progress."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

from mmcompat import settings
from mmcompat.checkpoints.run_state import SavedRunState
from mmcompat.distributed.peers import peer_failures
from mmcompat.errors import explaining_lack_of_memory
from mmcompat.stacks import adapter
from mmcompat.stacks.common.config import adopt
from mmcompat.stacks.common.datasets import leaves
from mmcompat.tuning.machine import keep_freed_memory

if TYPE_CHECKING:
    from mmcompat.data.loading.order import SeededBatches
    from mmcompat.distributed.accumulated import Gradients


@dataclasses.dataclass
class Run:
    config: Any
    training: bool
    # Of the first dataset that the run builds. The file and its names are None unless it is in COCO's format.
    classes: Sequence[str] | None = None
    file_and_names: tuple[str, Sequence[str]] | None = None
    # For a training run:
    model: Any = None
    mark: SavedRunState = dataclasses.field(default_factory=SavedRunState)  # what its checkpoints will say
    resumed_from: str | None = None
    resumed: dict[str, Any] | None = None  # that checkpoint's meta
    seed: int = 0  # this rank's
    batches: SeededBatches | None = None
    batches_done_before: int = 0  # of the epoch that it resumes in
    batch: Any = None  # the one being trained on
    # 2.x counts a save inside an iteration as if that iteration were still to come. This corrects its meta.
    position_to_save: dict[str, int] = dataclasses.field(default_factory=dict)

    interim_checkpoint: str | None = None  # one that a SIGTERM left, and that the next save supersedes
    saved_after: int = -1  # iterations
    accumulated: list[Gradients] = dataclasses.field(default_factory=list)  # to be saved, or to be restored

    def adopt_loader(self, loader: Any) -> None:
        """A run's first loader is the one that it trains or tests on."""
        from mmcompat.data.loading.order import SeededBatches
        from mmcompat.distributed import group

        if self.classes is not None:
            return
        dataset = leaves(loader.dataset)[0]
        self.classes = getattr(dataset, "CLASSES", None) or getattr(dataset, "metainfo", {}).get("classes") or ()
        self.file_and_names = getattr(dataset, "mmcompat_categories", None)
        if not self.training or loader.batch_sampler is None:
            return
        # Fixed attributes of a DataLoader can be set only past its own __setattr__.
        self.batches = vars(loader)["batch_sampler"] = SeededBatches(loader.batch_sampler, self.seed, group.rank())
        inner = self.batches.batches
        sampler = next(
            (s for s in (getattr(inner, "sampler", None), inner) if isinstance(getattr(s, "seed", None), int)), None
        )
        if sampler is not None:
            sampler.seed = sampler.seed if self.mark.sampler_seed is None else self.mark.sampler_seed
            self.mark.sampler_seed = sampler.seed
        if self.resumed is not None and "Infinite" in type(sampler).__name__:
            self.batches.skip = self.batches_done_before = self.resumed["iter"]

    def stamp(self) -> dict[str, Any]:
        classes = list(map(str, self.classes)) if self.classes else None
        return dataclasses.asdict(dataclasses.replace(self.mark, classes=classes, saved_at=time.time()))


current: Run | None = None


def begin(config: Any, training: bool, plans: Callable[[], Sequence[Any]]) -> Run:
    """Collective."""
    global current
    current = None
    adopt(config)
    if settings.current().validate:
        from mmcompat.stacks.common.validation import validate_run

        with peer_failures(), settings.fixed():
            validate_run(plans(), config.get("model"))
    if settings.current().tuning and adapter("api").on_cpu():
        keep_freed_memory()
    current = Run(config, training)
    return current


@contextlib.contextmanager
def until_the_end() -> Iterator[None]:
    global current
    try:
        with peer_failures(), explaining_lack_of_memory(), settings.fixed():
            yield
    finally:
        current = None

"""Replacing a sample that a pipeline rejects or fails on: seeded, bounded and counted."""

from __future__ import annotations

import collections
import contextvars
import functools
import random
import traceback
from typing import Any, Callable, Container, Sequence

import torch

from mmcompat.data.faults import may_skip
from mmcompat.errors import UserError
from mmcompat.interfaces import DatasetView
from mmcompat.text import first_few

# Set by whatever runs a pipeline, when a transform returns None.
rejecting_transform: contextvars.ContextVar[str] = contextvars.ContextVar("rejecting_transform", default="")
ATTEMPTS = 1000


def failure(error: BaseException, index: int, name: str) -> UserError:
    """Names the sample, the transform and the line, which is all that the traceback of a worker has to offer."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # Every Compose of OpenMMLab and torchvision calls its loop variable one of these.
    steps = [frame.f_locals[key] for frame in frames for key in ("t", "transform") if key in frame.f_locals]
    names = [type(step).__name__ for step in steps if callable(step) and not isinstance(step, functools.partial)]
    names = [name for name in names if not name.startswith(("_", "method"))]
    where = f" in the transform {' > '.join(dict.fromkeys(names))}" if names else ""
    last = traceback.extract_tb(error.__traceback__)[-1]
    line = "" if isinstance(error, UserError) else f"\n  Raised at {last.filename}:{last.lineno}"
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return UserError(f"Sample {index} ({name}) failed{where}: {cause}{line}")


class Resampler:
    """One dataset's replacements. Its counts are in shared memory, so they include those of loader workers."""

    def __init__(
        self,
        size: int,
        skip_share: float = 0,
        attempts: int = ATTEMPTS,
        known_bad: Container[str] = (),
        seed: int | None = None,
    ) -> None:
        self.skip_share, self.attempts, self.known_bad, self.seed = skip_share, attempts, known_bad, seed
        self.rejections = torch.zeros(size, dtype=torch.int32).share_memory_()
        self.skipped = torch.zeros(size, dtype=torch.bool).share_memory_()

    def fetch(
        self, index: int, load: Callable[[int], Any], name_of: Callable[[int], str], pool: Callable[[], Sequence[int]]
    ) -> Any:
        """The sample, or one from `pool()` in its place. The choice follows from the seed and the index."""
        rejected_by: collections.Counter[str] = collections.Counter()
        tried: list[int] = []
        for _ in range(self.attempts + 1):
            rejecting_transform.set("")
            if self.skip_share and self.known_bad and name_of(index) in self.known_bad:
                self._skip(index, name_of, "validation found a fault in it")
            elif (sample := self._load(index, load, name_of)) is not None:
                return sample
            tried.append(index)
            rejected_by[rejecting_transform.get() or "the pipeline"] += 1
            if len(tried) == 1:
                candidates = pool()
                chance = random.Random(f"{torch.initial_seed() if self.seed is None else self.seed} {index}")
            index = int(candidates[chance.randrange(len(candidates))])
        raise UserError(
            f"No usable sample after {len(tried):,} tries: {rejected_by.most_common(1)[0][0]} returned nothing for "
            f"{first_few(f'{name_of(index)} (sample {index})' for index in dict.fromkeys(tried))}. "
            "Loosen that transform, or remove the samples that it rejects."
        )

    def _load(self, index: int, load: Callable[[int], Any], name_of: Callable[[int], str]) -> Any:
        try:
            sample = load(index)
        except Exception as error:
            explained = failure(error, index, name_of(index))
            if not self.skip_share:
                raise explained from error
            self._skip(index, name_of, str(explained))
            return None
        if sample is None:
            self.rejections[index] += 1
        return sample

    def _skip(self, index: int, name_of: Callable[[int], str], why: str) -> None:
        self.skipped[index] = True
        self.require_few(self.skipped.nonzero().flatten().tolist(), name_of, f" The last: {why}")

    def require_few(self, skipped: Sequence[int], name_of: Callable[[int], str], detail: str = "") -> None:
        if len(skipped) > may_skip(self.skip_share, len(self.skipped)):
            raise UserError(
                f"{len(skipped):,} of {len(self.skipped):,} samples are bad, more than the {self.skip_share:.0%} that "
                f"may be skipped: {first_few(map(name_of, skipped))}. Correct them, or raise max_skipped_share.{detail}"
            )


def fetch(view: DatasetView, index: int, stock: Callable[[Any, int], object]) -> object:
    """A sample of one of upstream's datasets, whose own `__getitem__` is `stock`. Evaluation never replaces one."""
    index = range(len(view.dataset))[index]  # IndexError past the end, which is how iteration stops
    if not view.dataset.test_mode and not hasattr(view.dataset, "mmcompat_resampler"):  # it has its own constructor
        return stock(view.dataset, index)
    if not view.dataset.test_mode:
        return view.dataset.mmcompat_resampler.fetch(index, view.load, view.name_of, lambda: view.replacements(index))
    rejecting_transform.set("")
    try:
        sample = view.load(index)
    except Exception as error:
        raise failure(error, index, view.name_of(index)) from error
    if sample is None:
        raise UserError(
            f"{rejecting_transform.get()} returned nothing for {view.name_of(index)} (sample {index}). "
            "Evaluation never skips a sample: remove that transform from its pipeline."
        )
    return sample


def watched(transform: Callable[[object], object], data: object) -> object:
    result = transform(data)
    if result is None:
        rejecting_transform.set(rejecting_transform.get() or type(transform).__name__)
    return result


class RetryingDataset(torch.utils.data.Dataset):
    """A map-style dataset that gives another sample where `dataset`, or `mapper` after it, returns None.

    An exception stops with the sample's name. With `skip_share`, that share of the samples may raise and be replaced.
    """

    def __init__(
        self,
        dataset: Any,
        mapper: Callable[[Any], Any] | None = None,
        *,
        attempts: int = ATTEMPTS,
        skip_share: float = 0,
        seed: int | None = None,
    ) -> None:
        self.dataset, self.mapper = dataset, mapper
        self._resampler = Resampler(len(dataset), skip_share, attempts, seed=seed)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]  # IndexError past the end, which is how iteration stops
        return self._resampler.fetch(index, self._load, self.name_of, lambda: range(len(self)))

    @property
    def rejections(self) -> int:
        return int(self._resampler.rejections.sum())

    @property
    def skipped(self) -> list[int]:
        return self._resampler.skipped.nonzero().flatten().tolist()

    def name_of(self, index: int) -> str:
        return sample_name(self.dataset, index)

    def _load(self, index: int) -> Any:
        sample = self.dataset[index]
        if sample is None or self.mapper is None:
            return sample
        rejecting_transform.set(getattr(self.mapper, "__name__", type(self.mapper).__name__))
        return self.mapper(sample)


def sample_name(dataset: Any, index: int) -> str:
    record = dataset[index] if isinstance(dataset, (list, tuple)) else None
    return str(record["file_name"]) if isinstance(record, dict) and "file_name" in record else f"index {index}"

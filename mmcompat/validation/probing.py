"""Loading real samples, without a trace in any random state."""

from __future__ import annotations

import contextlib
import copy
import random
import traceback
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np
import torch

from mmcompat.data.loading.resampling import sample_name
from mmcompat.errors import UserError
from mmcompat.findings import Entry
from mmcompat.text import first_few


@contextlib.contextmanager
def own_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def spread(size: int, count: int | None) -> list[int]:
    return list(range(size)) if count is None or count >= size else [i * size // count for i in range(count)]


class Failure(NamedTuple):
    place: str  # the exception's kind and line, or "None" for a result of None
    message: str


def outcome_of(load: Callable[[], object]) -> Failure | None:
    try:
        return Failure("None", "") if load() is None else None
    except Exception as error:  # a dataset or a transform may be anyone's
        frame, kind = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
        message = str(error) if isinstance(error, UserError) else f"{kind}: {error}"
        return Failure(f"{kind} at {frame.filename}:{frame.lineno}", " ".join(message.split()))


class _Outcomes(torch.utils.data.Dataset):
    """The samples themselves stay in the worker."""

    def __init__(self, dataset: Any, mapper: Callable[[Any], Any] | None) -> None:
        self.dataset, self.mapper = dataset, mapper

    def __getitem__(self, index: int) -> Failure | tuple[()]:
        def load() -> object:
            sample = self.dataset[index]
            return sample if sample is None or self.mapper is None else self.mapper(copy.deepcopy(sample))

        return outcome_of(load) or ()


def probe(dataset: Any, mapper: Callable[[Any], Any] | None, limit: int | None, workers: int) -> list[Entry]:
    """One entry a cause: the same kind of exception from the same line, or a result of None."""
    indices = spread(len(dataset), limit)
    by_cause: dict[str, list[str]] = {}
    with own_random_state():
        loader = torch.utils.data.DataLoader(_Outcomes(dataset, mapper), None, sampler=indices, num_workers=workers)
        for index, outcome in zip(indices, loader):
            if outcome:
                cause, message = outcome
                detail = f" ({message[:200]})" if message else ""
                by_cause.setdefault(cause, []).append(sample_name(dataset, index) + detail)
    return [
        Entry("sample-rejected" if cause == "None" else "sample-fails", cause, first_few(places, 1000), len(places))
        for cause, places in by_cause.items()
    ]

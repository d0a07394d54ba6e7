"""Loading real samples, without a trace in any random state."""

from __future__ import annotations

import contextlib
import copy
import random
import traceback
from typing import Any, Callable, Iterator

import numpy as np
import torch

from mmcompat.data.loading.resampling import sample_name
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


class _Outcomes(torch.utils.data.Dataset):
    """What loading each sample does, in words. The samples themselves stay in the worker."""

    def __init__(self, dataset: Any, mapper: Callable[[Any], Any] | None) -> None:
        self.dataset, self.mapper = dataset, mapper

    def __getitem__(self, index: int) -> str:
        try:
            sample = self.dataset[index]
            if sample is not None and self.mapper is not None:
                sample = self.mapper(copy.deepcopy(sample))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return f"{type(error).__name__} at {frame.filename}:{frame.lineno}\n{error}"
        return "None\n" if sample is None else ""


def probe(dataset: Any, mapper: Callable[[Any], Any] | None, limit: int | None, workers: int) -> list[Entry]:
    """One entry a cause: the same kind of exception from the same line, or a result of None."""
    indices = spread(len(dataset), limit)
    by_cause: dict[str, list[str]] = {}
    with own_random_state():
        loader = torch.utils.data.DataLoader(_Outcomes(dataset, mapper), None, sampler=indices, num_workers=workers)
        for index, outcome in zip(indices, loader):
            if outcome:
                cause, _, message = outcome.partition("\n")
                detail = f" ({' '.join(message.split())[:200]})" if message else ""
                by_cause.setdefault(cause, []).append(sample_name(dataset, index) + detail)
    return [
        Entry("sample-rejected" if cause == "None" else "sample-fails", cause, first_few(places, 1000), len(places))
        for cause, places in by_cause.items()
    ]

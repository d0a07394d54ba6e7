"""Batches whose order and augmentation follow from the seed and their place alone, so a resumed run repeats them."""

from __future__ import annotations

import itertools
import random
import zlib
from typing import Any, Iterator, Sequence

import numpy as np
import torch


def reseed(*place: object) -> None:
    seed = zlib.crc32(repr(place).encode())
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class SeededBatch:
    """A batch's indices. Whichever process goes through them, a persistent worker too, is seeded first."""

    def __init__(self, indices: Sequence[Any], place: tuple[object, ...]) -> None:
        self.indices, self.place = indices, place

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        reseed(*self.place)
        return iter(self.indices)


class SeededBatches:
    """Stands in for a loader's batch sampler."""

    def __init__(self, batches: Any, seed: int, rank: int) -> None:
        self.batches, self.seed, self.rank = batches, seed, rank
        self.epoch = 0
        self.skip = 0  # batches of the next pass that were trained on before a resume
        # For a trial: of a pass, and of a batch, whose ends are kept.
        self.most_batches: int | None = None
        self.most_samples: int | None = None

    def __getattr__(self, name: str) -> Any:
        if "batches" not in vars(self):  # while it is copied
            raise AttributeError(name)
        return getattr(self.batches, name)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[SeededBatch]:
        epoch, skip = self.epoch, self.skip
        self.epoch, self.skip = epoch + 1, 0
        reseed(self.seed, "order", epoch)  # some samplers shuffle with the global state
        for number, indices in itertools.islice(enumerate(self.batches), skip, self.most_batches):
            if self.most_samples is not None:
                indices = [*indices[: self.most_samples - 1], indices[-1]][: len(indices)]
            yield SeededBatch(indices, (self.seed, self.rank, epoch, number))

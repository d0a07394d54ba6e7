"""What a written config says, in words that both lines share."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Split:
    annotations: str
    images: str
    maps: str | None = None


@dataclasses.dataclass(frozen=True)
class Data:
    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A linear warm-up, then a cosine decay. Counted in epochs, so it holds for any number of ranks."""

    epochs: int
    warmup_iterations: int
    evaluate_every: int
    log_every: int


@dataclasses.dataclass(frozen=True)
class Duration:
    """Of any config's schedule, in its own unit."""

    length: int
    in_epochs: bool
    evaluate_every: int
    save_every: int

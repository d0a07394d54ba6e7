"""From which size on our way of doing an op beats torch's. `tuning.timing` measures that for the machine in hand."""

from __future__ import annotations

from typing import Mapping

NEVER = 2**62
WIDTHS = (32, 64, 128, 256, 512)

# For a deterministic run, which may not depend on timing. Products count multiply-adds, and 3x3 layers tiles.
DEFAULTS: Mapping[str, int] = {
    "matrix product": 2**21,
    "1x1, training": 2**21,
    **{f"3x3 of {width}, training": tiles for width, tiles in zip(WIDTHS, (NEVER, 768, 192, 96, 96))},
    **{f"3x3 of {width}, inference": tiles for width, tiles in zip(WIDTHS, (NEVER, 48, 48, 24, 24))},
}

_chosen = dict(DEFAULTS)
_is_pinned = False


def use(choices: Mapping[str, int]) -> None:
    """For the whole process, like the number of threads that they were measured with."""
    _chosen.update({kind: choices.get(kind, default) for kind, default in DEFAULTS.items()})


def pin(choices: Mapping[str, int] | None) -> None:
    """A training run's, which are not to change until it ends with None."""
    global _is_pinned
    _is_pinned = choices is not None
    use(choices or DEFAULTS)


def are_pinned() -> bool:
    return _is_pinned


def ours_wins(kind: str, size: int) -> bool:
    return size >= _chosen[kind]

"""Training samples that `on_bad_sample='skip'` replaces."""

from __future__ import annotations

# Images with a fault that loading them would not raise for, such as a JPEG cut short. Validation adds to this.
known_bad: set[str] = set()


def may_skip(share: float, samples: int) -> int:
    return max(1, int(share * samples)) if share else 0

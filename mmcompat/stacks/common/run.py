"""The start of a train or test run."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Sequence

from mmcompat import settings
from mmcompat.stacks.common.config import adopt


@dataclasses.dataclass
class Run:
    config: Any
    training: bool


current: Run | None = None


def begin(config: Any, training: bool, plans: Callable[[], Sequence[Any]]) -> None:
    """Collective."""
    global current
    current = Run(config, training)
    adopt(config)
    if settings.current().validate:
        from mmcompat.stacks.common.validation import validate_run

        validate_run(plans(), config.get("model"))

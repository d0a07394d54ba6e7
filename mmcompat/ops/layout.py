"""Whether feature maps may be handed on channels-last. Code that calls `.view` on one fails if they are."""

from __future__ import annotations

import contextvars

from torch import Tensor

# True only while modules that are known to take any layout are running.
channels_last_is_safe: contextvars.ContextVar[bool] = contextvars.ContextVar("channels_last_is_safe", default=False)


def in_current_layout(features: Tensor) -> Tensor:
    return features if channels_last_is_safe.get() else features.contiguous()

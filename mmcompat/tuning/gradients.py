"""torch's own gradients, for the uses that a hand-written backward does not serve."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor


def needs_plain_backward(gradient: Tensor) -> bool:
    """Whether this backward is itself differentiated, or runs under `vmap`."""
    try:
        gradient.data_ptr()
    except RuntimeError:  # a batched tensor has no storage
        return True
    return torch.is_grad_enabled()


def convolution_gradients(
    gradient: Tensor, input: Tensor, weight: Tensor, geometry: Sequence[Any], wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """For the input, the weight and the bias."""
    *spacing, groups = geometry
    found = torch.ops.aten.convolution_backward(
        gradient.to(weight.dtype),
        input.to(weight.dtype),
        weight,
        [len(weight)],
        *spacing,
        False,
        (0, 0),
        groups,
        wanted,
    )
    return tuple(part if is_wanted else None for part, is_wanted in zip(found, wanted))

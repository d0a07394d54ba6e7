"""`precision='bf16'` on a GPU: torch's autocast, around the parts of a model that are safe under it."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor, nn

from mmcompat.tuning.regions import is_upstreams, mapped, trunks_of

_MARK = "mmcompat_autocast"


def mark(model: nn.Module) -> None:
    """Backbones, necks and the heads' towers, less whatever holds an op of mmcv's, since those take no bfloat16."""
    towers = [part for part in model.modules() if type(part).__name__ == "ConvModule" and part.with_activation]
    for part in (part for root in (*trunks_of(model), *towers) for part in root.modules()):
        homes = (base.__module__ for layer in part.modules() for base in type(layer).__mro__)
        if all(map(is_upstreams, part.modules())) and not any(home.startswith("mmcv.ops.") for home in homes):
            vars(part)[_MARK] = True


def is_marked(module: nn.Module) -> bool:
    return _MARK in vars(module)


def call(module: nn.Module, stock: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What leaves the outermost such part is float32."""
    first = next(module.parameters(), None)
    if first is None or first.dtype != torch.float32 or torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled():
        return stock(*args, **kwargs)
    # A weight's cast that was cached without a gradient would be used again where one is needed.
    with torch.autocast(first.device.type, torch.bfloat16, cache_enabled=False):
        output = stock(*args, **kwargs)
    return mapped(Tensor.float, output, lambda tensor: tensor.dtype == torch.bfloat16)

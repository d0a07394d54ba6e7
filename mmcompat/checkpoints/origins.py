"""Which file a tensor was read from. Upstream hands a checkpoint's tensors on without its name."""

from __future__ import annotations

import weakref
from typing import Any, Mapping, NamedTuple

from mmcompat.checkpoints.matching import tensors_in
from mmcompat.checkpoints.run_state import meta_of


class Origin(NamedTuple):
    name: str
    meta: Mapping[str, Any]


_by_tensor: dict[int, Origin] = {}  # an entry ends with its tensor


def note(name: str, checkpoint: Mapping[str, Any]) -> None:
    origin = Origin(name, meta_of(checkpoint))
    for tensor in tensors_in(checkpoint).values():
        if tensor.shape != ():
            _by_tensor[id(tensor)] = origin
            weakref.finalize(tensor, _by_tensor.pop, id(tensor), None)


def of(state: Mapping[str, Any]) -> Origin | None:
    return next((_by_tensor[id(tensor)] for tensor in tensors_in(state).values() if id(tensor) in _by_tensor), None)

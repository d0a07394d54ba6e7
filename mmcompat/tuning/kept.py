"""What has been made from some weights, for as long as nothing writes to them.

A tensor's version misses writes through `.data`, which is how EMA and many a script change weights. But torch notices
any access for writing to a storage that is marked copy-on-write. With no copy left, that costs nothing.
"""

from __future__ import annotations

import weakref
from typing import Any, Hashable, Sequence

import torch
from torch import Tensor

from mmcompat.tuning.onednn import CAN_FUSE


class _Record:
    """Of one storage, since it was last written to."""

    def __init__(self) -> None:
        self.made: dict[Hashable, tuple[list[_Record], dict[Any, Any]]] = {}


_records: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def shelf(sources: Sequence[Tensor], purpose: Hashable) -> dict[Any, Any]:
    """The same dict as last time if the sources have not changed, and otherwise an empty one."""
    records = [record for record in map(_record, sources) if record is not None]
    if len(records) < len(sources):
        return {}
    made, key = (
        records[0].made,
        (
            purpose,
            *((each.untyped_storage()._cdata, each.storage_offset(), each.shape, each.stride()) for each in sources),
        ),
    )
    if key not in made or made[key][0] != records[1:]:
        made[key] = (records[1:], {})
    return made[key][1]


def _record(tensor: Tensor) -> _Record | None:
    if not CAN_FUSE:
        return None
    storage = tensor.untyped_storage()
    if storage in _records and torch._C._is_cow_tensor(tensor):  # type: ignore[attr-defined]
        return _records[storage]
    _records.pop(storage, None)
    if not storage.resizable() or storage.is_shared():  # numpy or another process may write, unseen
        return None
    torch._lazy_clone(tensor.detach())
    return _records.setdefault(storage, _Record())


def release(weights: Sequence[Tensor]) -> None:
    """Before training, which needs the memory."""
    for weight in weights if _records else ():
        if weight.requires_grad:
            _records.pop(weight.untyped_storage(), None)

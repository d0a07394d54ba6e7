"""What has been made from some weights, for as long as nothing writes to them.

A tensor's version misses writes through `.data`, which is how EMA and many a script change weights. But torch notices
any access for writing to a storage that is marked copy-on-write. With no copy left, that costs nothing.
"""

from __future__ import annotations

import weakref
from typing import Any, Hashable, Sequence, Tuple

import torch
from torch import Tensor


class _Record:
    """Of one storage. It ends when that is freed, or is found to have been written to."""

    def __init__(self) -> None:
        self.made: dict[tuple[Hashable, _Sources], dict[Any, Any]] = {}


_Sources = Tuple["weakref.ref[_Record]", ...]
_records: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def shelf(sources: Sequence[Tensor], purpose: Hashable) -> dict[Any, Any]:
    """The same dict as last time if the sources have not changed, and otherwise an empty one."""
    records = [record for record in map(_record, sources) if record is not None]
    if len(records) < len(sources):
        return {}
    views = tuple((each.storage_offset(), each.shape, each.stride()) for each in sources)
    first, key = records[0], ((purpose, views), tuple(map(weakref.ref, records)))
    if key not in first.made:
        first.made = {old: kept for old, kept in first.made.items() if all(source() for source in old[1])}
    return first.made.setdefault(key, {})


def _record(tensor: Tensor) -> _Record | None:
    storage = tensor.untyped_storage()
    if storage in _records and torch._C._is_cow_tensor(tensor):
        return _records[storage]
    _records.pop(storage, None)
    if not storage.resizable() or storage.is_shared():  # numpy or another process may write, unseen
        return None
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # memory of another allocator, such as pinned memory
        return None
    return _records.setdefault(storage, _Record())


def release(weights: Sequence[Tensor]) -> None:
    """Before training, which needs the memory."""
    for weight in weights if _records else ():
        if weight.requires_grad:
            _records.pop(weight.untyped_storage(), None)

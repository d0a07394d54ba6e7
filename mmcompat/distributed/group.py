"""The process group, and exchanging Python objects in it."""

from __future__ import annotations

import datetime
import itertools
import os
import socket
from typing import Any, Sequence, TypeVar

import torch.distributed as dist

from mmcompat.distributed.launchers import torch_environment

Value = TypeVar("Value")

# Ranks wait here for one another's evaluation or scan, which may take hours. A rank that dies closes its sockets.
_PATIENCE = datetime.timedelta(days=7)
_object_groups: dict[Any, Any] = {}


def start_on_cpu(launcher: str, port: int | None = None, timeout: Any = None, **options: Any) -> None:
    os.environ.update(torch_environment(launcher, os.environ, port))
    if timeout is not None:
        options["timeout"] = timeout if isinstance(timeout, datetime.timedelta) else datetime.timedelta(seconds=timeout)
    dist.init_process_group("gloo", **options)


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def node_name() -> str:
    """The same for ranks that were started together on one machine."""
    return f"{socket.gethostname()} {os.environ.get('GROUP_RANK', '')}".strip()


def object_group() -> Any:
    """A Gloo group of all ranks, so that objects never pass through a GPU's memory."""
    if dist.group.WORLD not in _object_groups:
        _object_groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return _object_groups[dist.group.WORLD]


def from_every_rank(value: Value) -> list[Value]:
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value, group=object_group())
    return values


def from_rank(source: int, value: Value) -> Value:
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=source, group=object_group())
    return box[0]


def gather_results(part: Sequence[Value], size: int) -> list[Value] | None:
    """All ranks' results in the dataset's order, on rank 0, less the sampler's padding. Parts may be unequal."""
    parts = [part] * world_size()
    if len(parts) > 1:
        dist.gather_object(part, parts if rank() == 0 else None, dst=0, group=object_group())
    if rank() != 0:
        return None
    gap: Any = object()
    rows = itertools.zip_longest(*parts, fillvalue=gap)
    return [result for row in rows for result in row if result is not gap][:size]

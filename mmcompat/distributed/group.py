"""The process group, and exchanging Python objects in it."""

from __future__ import annotations

import contextlib
import datetime
import io
import itertools
import os
import socket
from typing import Any, Sequence, TypeVar

import torch
import torch.distributed as dist

from mmcompat import settings
from mmcompat.distributed import job
from mmcompat.distributed.launchers import torch_environment
from mmcompat.distributed.network import choose_interface
from mmcompat.distributed.peers import Heartbeat, PeerLost

Value = TypeVar("Value")

# Ranks wait this long for one another's evaluation or scan. A rank that dies or stops is noticed sooner.
_PATIENCE = datetime.timedelta(hours=12)
_ARRIVAL = datetime.timedelta(minutes=15)
_BYTES_AT_ONCE = 2**26
_stores: list[Any] = []  # rank 0's serves the others for as long as it is referenced
_object_groups: dict[Any, Any] = {}


def start_on_cpu(launcher: str, port: int | None = None, timeout: Any = None, **options: Any) -> None:
    os.environ.update(torch_environment(launcher, os.environ, port))
    if not isinstance(timeout, datetime.timedelta):
        timeout = datetime.timedelta(seconds=timeout or settings.current().peer_timeout)
    if options.get("init_method", "env://") != "env://" or "store" in options:
        dist.init_process_group("gloo", timeout=timeout, **options)
        return
    try:
        shared, own_rank, size = next(dist.rendezvous("env://", timeout=max(timeout, _ARRIVAL)))
        # torchrun's store outlives a restart, and still holds the addresses of the ranks before it.
        store = dist.PrefixStore(f"attempt {job.restarts()}", shared)
        choose_interface(store, own_rank, size)
    except (RuntimeError, OSError) as error:
        raise PeerLost(
            f"The ranks did not all meet at {os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')} "
            f"({str(error).splitlines()[0][:200]}). Check that every node was started and can reach that address, "
            "and that no other job uses the port."
        ) from error
    _stores.append(shared)
    dist.init_process_group("gloo", store=store, rank=own_rank, world_size=size, timeout=timeout)


def watch_peers() -> None:
    """Collective. It also picks Gloo's interface in a GPU job, whose objects travel by Gloo."""
    if world_size() == 1 or "MASTER_PORT" not in os.environ or not (_stores or dist.get_backend() != "gloo"):
        return
    # A connection of its own, so that a heartbeat never queues behind the group's own waiting.
    connection = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_PATIENCE)
    _stores.append(connection)
    store = dist.PrefixStore(f"watch {job.restarts()}", connection)
    if dist.get_backend() != "gloo":
        choose_interface(store, rank(), world_size())
    Heartbeat(store, rank(), world_size()).start()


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


def barrier() -> None:
    """Waits for as long as another rank's evaluation or save may take."""
    on_any_rank(False)


def on_any_rank(flag: bool) -> bool:
    flags = torch.tensor([flag], dtype=torch.int32)
    if world_size() > 1:
        dist.all_reduce(flags, group=object_group())
    return bool(flags)


def file_from_rank(source: int, path: str) -> io.BytesIO:
    content = io.BytesIO()
    with open(path, "rb") if rank() == source else contextlib.nullcontext() as file:
        while piece := from_rank(source, file and file.read(_BYTES_AT_ONCE)):
            content.write(piece)
    content.seek(0)
    return content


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

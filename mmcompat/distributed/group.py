"""Ranks, and exchanging Python objects between them. Objects travel in a tree, so a rank has few connections."""

from __future__ import annotations

import collections
import datetime
import hashlib
import itertools
import os
import socket
import time
from typing import IO, Any, Callable, Hashable, Iterable, Sequence, TypeVar

import torch
import torch.distributed as dist

from mmcompat.distributed import messages

Value = TypeVar("Value")
Item = TypeVar("Item", bound=Hashable)

# Ranks wait this long for one another's evaluation or scan. A rank that dies or stops is noticed sooner.
_PATIENCE = datetime.timedelta(hours=12)
_BYTES_AT_ONCE = 2**26
_object_groups: dict[Any, Any] = {}
# A thread of Gloo's that frees a tensor enters Python, and a child that is forked just then never wakes up.
# So ours are freed here, later, and a fork first lets such a thread finish with anyone else's.
_recent_work: collections.deque[Any] = collections.deque(maxlen=4)
os.register_at_fork(before=lambda: time.sleep(0.005) if _object_groups else None)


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


def close() -> None:
    """Waits for Gloo's threads. One that lets go of a tensor while Python shuts down aborts the process."""
    if dist.is_initialized() and dist.group.WORLD in _object_groups:
        dist.destroy_process_group(_object_groups.pop(dist.group.WORLD))
        _recent_work.clear()  # only now: older torch holds Python's lock while it waits


def ranks_sharing(key: object) -> list[int]:
    """Those that give the same key, such as their node's name."""
    digest = int.from_bytes(hashlib.sha1(ascii(key).encode()).digest()[:7], "big")
    return [other for other, theirs in enumerate(from_every_rank(digest)) if theirs == digest]


def merged(value: Value, merge: Callable[[Value, Value], Value]) -> Value:
    """All ranks' values, merged in their order. No rank holds more than two at once."""
    return from_rank(0, _merged_on_first(value, merge))


def distinct(items: Iterable[Item]) -> list[Item]:
    """Of all ranks."""
    return merged(list(dict.fromkeys(items)), lambda first, second: list(dict.fromkeys(first + second)))


def from_every_rank(value: Value) -> list[Value]:
    """For small values only, since every rank gets them all."""
    return merged([value], list.__add__)


def from_rank(source: int, value: Value) -> Value:
    if world_size() == 1:
        return value
    content = _transfer(messages.encode(value) if rank() == source else None, _broadcasting(source))
    return value if rank() == source else messages.decode(content)


def barrier() -> None:
    """Waits for as long as another rank's evaluation or save may take."""
    on_any_rank(False)


def on_any_rank(flag: bool) -> bool:
    return start_vote([flag])()[0]


def start_vote(flags: Sequence[bool]) -> Callable[[], list[bool]]:
    """Does not wait. What it returns does, and tells for each flag whether any rank has set it."""
    votes = torch.tensor(flags, dtype=torch.uint8)
    work = dist.all_reduce(votes, dist.ReduceOp.MAX, object_group(), async_op=True) if world_size() > 1 else None

    def result() -> list[bool]:
        if work is not None:
            _finish(work)
        return votes.bool().tolist()

    return result


def send_file(file: IO[bytes], source: int, target: int | None = None) -> None:
    """`source` reads it, and `target`, or every other rank, writes it. Only they take part."""
    move = _broadcasting(source) if target is None else _passing(source, target)
    while piece := _transfer(file.read(_BYTES_AT_ONCE) if rank() == source else None, move):
        if rank() != source:
            file.write(piece)


def gather(part: Value) -> list[Value] | None:
    """On rank 0. The parts may hold the classes that its own does, such as a metric of the user's own brings."""
    if world_size() == 1:
        return [part]
    own, *others = _merged_on_first([messages.encode(part)], list.__add__)
    if rank() != 0:
        return None
    names = messages.names_in(own)
    return [part, *(messages.decode(content, names) for content in others)]


def gather_results(part: Sequence[Value], size: int) -> list[Value] | None:
    """All ranks' results in the dataset's order, on rank 0, less the sampler's padding. Parts may be unequal."""
    if (parts := gather(part)) is None:
        return None
    gap: Any = object()
    rows = itertools.zip_longest(*parts, fillvalue=gap)
    return [result for row in rows for result in row if result is not gap][:size]


def _merged_on_first(value: Value, merge: Callable[[Value, Value], Value]) -> Value:
    own, distance = rank(), 1
    while distance < world_size():
        if own & distance:
            _transfer(messages.encode(value), _passing(own, own - distance))
            break
        if own + distance < world_size():
            value = merge(value, messages.decode(_transfer(None, _passing(own + distance, own))))
        distance *= 2
    return value


def _transfer(content: bytes | None, move: Callable[[torch.Tensor], object]) -> bytes:
    """`content` is the sender's."""
    length = torch.tensor([len(content or b"")])
    move(length)
    if not length:
        return b""
    buffer = bytearray(int(length) if content is None else content)
    move(torch.frombuffer(buffer, dtype=torch.uint8))
    return bytes(buffer) if content is None else content


def _finish(work: Any) -> None:
    work.wait()
    _recent_work.append(work)


def _broadcasting(source: int) -> Callable[[torch.Tensor], object]:
    return lambda tensor: _finish(dist.broadcast(tensor, source, object_group(), async_op=True))


def _passing(source: int, target: int) -> Callable[[torch.Tensor], object]:
    if rank() == source:
        return lambda tensor: dist.send(tensor, target, object_group())
    return lambda tensor: dist.recv(tensor, source, object_group())

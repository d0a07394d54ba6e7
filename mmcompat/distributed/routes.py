"""Summing tensors over the ranks, so that they cross the network once for each node."""

from __future__ import annotations

import collections
import concurrent.futures
import datetime
import functools
from typing import Any, Callable

import torch.distributed as dist
from torch import Tensor

from mmcompat import settings
from mmcompat.distributed import group

Wait = Callable[[], object]
Route = Callable[[Tensor], Wait]  # starts to sum a tensor in place


def _in_one_ring(tensor: Tensor) -> Wait:
    return dist.all_reduce(tensor, async_op=True).wait


class _ThroughLeaders:
    """To each node's first rank, between those, and back. The three stages of different tensors overlap."""

    def __init__(self, here: list[int], leaders: list[int]) -> None:
        self._inward, self._outward = (_gloo(f"{way} {here[0]}", here) for way in ("inward", "outward"))
        self._across = _gloo("across", leaders) if group.rank() in leaders else None
        # One thread a stage keeps each group's calls in one order on every rank.
        self._crossing, self._returning = (concurrent.futures.ThreadPoolExecutor(1) for _ in range(2))

    def __call__(self, tensor: Tensor) -> Wait:
        inward = self._inward.reduce(tensor, 0)

        def cross() -> Any:
            inward.wait()
            return self._across.allreduce(tensor) if self._across else inward

        def come_back() -> None:
            crossing.result().wait()
            self._outward.broadcast(tensor, 0).wait()

        crossing = self._crossing.submit(cross)
        return self._returning.submit(come_back).result


def _gloo(name: str, ranks: list[int]) -> Any:
    """Not by `new_group`, which every rank would have to call for every node."""
    store = dist.PrefixStore(f"mmcompat/{name}", dist.distributed_c10d._get_default_store())
    timeout = datetime.timedelta(seconds=settings.current().peer_timeout)
    return dist.ProcessGroupGloo(store, ranks.index(group.rank()), len(ranks), timeout)


def best_route() -> Route:
    """Collective."""
    return _route_of(dist.group.WORLD)


@functools.lru_cache(maxsize=None)
def _route_of(world: object) -> Route:
    nodes = collections.defaultdict(list)
    for rank, name in enumerate(group.from_every_rank(group.node_name())):
        nodes[name].append(rank)
    if len(nodes) in (1, group.world_size()):
        return _in_one_ring
    return _ThroughLeaders(nodes[group.node_name()], [ranks[0] for ranks in nodes.values()])

"""Keeping ranks in step whose batches use different parameters, or give different loss terms."""

from __future__ import annotations

import zlib
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mmcompat.distributed import graphs, group

_ENGINE = torch.autograd.Variable._execution_engine
_PLAIN_BACKWARDS = ("mmcompat.", "mmcv.ops.", "torch.nn.")


def reaching_all(loss: Tensor, nodes: set[Any], model: nn.Module, ever_seen: set[int]) -> Tensor:
    """Collective. The same value, from which an unused head gets zeros, where DDP would wait for ever.

    What no rank used is left without a gradient, as under `find_unused_parameters`, so that it does not decay.
    `nodes` are those of its graph. `ever_seen` collects the ids of the parameters that a run's graphs have shown.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    reached = {id(node.variable) for node in nodes if graphs.is_leaf(node)}
    may_recompute = graphs.has_other_backwards(nodes, _PLAIN_BACKWARDS)
    ever_seen |= reached
    missing = [parameter for parameter in trained if id(parameter) not in reached]
    # Recomputed parts join the graph only in backward, and DDP refuses a second gradient for them.
    unsure = [parameter for parameter in missing if may_recompute and id(parameter) not in ever_seen]
    hooks = [each.register_hook(lambda _, own=each: reached.add(id(own))) for each in unsure]
    total = _touching([each for each in missing if not may_recompute or id(each) in ever_seen], loss)
    zero = loss.new_zeros(())
    were_empty: set[int] = set()
    votes: list[Callable[[], list[bool]]] = []

    def begin(_: Tensor) -> None:
        were_empty.update(id(parameter) for parameter in missing if parameter.grad is None)
        _ENGINE.queue_callback(finish)

    def finish() -> None:
        for hook in hooks:
            hook.remove()
        votes.append(group.start_vote([id(parameter) in reached for parameter in trained]))
        if unused := [parameter for parameter in unsure if id(parameter) not in reached]:
            with torch.enable_grad():
                _touching(unused, zero).backward()

    def clear() -> None:
        for parameter, is_used in zip(trained, votes.pop()()) if were_empty - reached else ():
            if not is_used and id(parameter) in were_empty:
                parameter.grad = None

    if total.requires_grad:
        total.register_hook(begin)
        after_backward(total, clear)
    return total


def _touching(parameters: list[nn.Parameter], loss: Tensor) -> Tensor:
    return sum((parameter.flatten()[:0].sum() for parameter in parameters), loss)


def after_backward(loss: Tensor, call: Callable[[], None]) -> None:
    """DDP writes the gradients in a callback that it has yet to queue, and ours must come after that."""
    if loss.requires_grad:
        loss.register_hook(lambda _: _ENGINE.queue_callback(lambda: _ENGINE.queue_callback(call)))


def with_every_ranks_terms(losses: dict[str, Any]) -> dict[str, Any]:
    """mmdet 2.x averages each term over the ranks, and some heads leave terms out of a batch without instances."""
    if group.world_size() == 1:
        return losses
    names = zlib.crc32(" ".join(losses).encode())
    first = next(iter(losses.values()))
    zero = (first[0] if isinstance(first, list) else first).new_zeros(())
    extremes = torch.tensor([names, -names], device=zero.device)
    dist.all_reduce(extremes, dist.ReduceOp.MAX)
    if extremes[0] == -extremes[1]:
        return losses
    return {name: losses.get(name, zero) for name in group.distinct(losses)}

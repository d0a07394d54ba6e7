"""Keeping ranks in step whose batches use different parameters, or give different loss terms."""

from __future__ import annotations

import zlib
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mmcompat.distributed import group


def reaching_all(loss: Tensor, model: nn.Module) -> Tensor:
    """Collective. The same value, from which an unused head gets zeros, where DDP would wait for ever.

    What no rank used is left without a gradient, as under `find_unused_parameters`, so that it does not decay.
    """
    reached, seen, pending = set(), set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                reached.add(id(node.variable))
            pending.extend(following for following, _ in node.next_functions)
    unused = {id(p): p for p in model.parameters() if p.requires_grad and id(p) not in reached}
    if unused and any("Checkpoint" in type(node).__name__ for node in seen):
        # Recomputed parts join the graph only in backward, and DDP refuses a second gradient for them.
        unused = {id(p): p for name, p in model.named_parameters() if id(p) in unused and "head" in name.split(".")[0]}
        for part in model.modules():
            for parameter in part.parameters() if getattr(part, "with_cp", False) else ():
                unused.pop(id(parameter), None)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    vote = group.start_vote([id(parameter) not in unused for parameter in trained])  # during backward
    total = sum((parameter.flatten()[:0].sum() for parameter in unused.values()), loss)

    untouched = [(place, p) for place, p in enumerate(trained) if id(p) in unused]
    were_empty: list[tuple[int, nn.Parameter]] = []

    def clear() -> None:
        is_used = vote()
        for place, parameter in were_empty:
            parameter.grad = parameter.grad if is_used[place] else None

    if total.requires_grad and untouched:
        total.register_hook(lambda _: were_empty.extend(each for each in untouched if each[1].grad is None))
        after_backward(total, clear)
    return total


def after_backward(loss: Tensor, call: Callable[[], None]) -> None:
    """DDP writes the gradients in a callback that it has yet to queue, and ours must come after that."""
    engine = torch.autograd.Variable._execution_engine
    if loss.requires_grad:
        loss.register_hook(lambda _: engine.queue_callback(lambda: engine.queue_callback(call)))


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

"""A loss's graph: what it holds, and the order in which backward takes it."""

from __future__ import annotations

from typing import Any, Iterable

from torch import Tensor

# A backward of other code may talk to the other ranks, as SyncBN's does, and then has to keep its turn.
_LOCAL_BACKWARDS = ("mmcompat.ops.", "mmcompat.tuning.")


def nodes_of(loss: Tensor) -> set[Any]:
    seen, pending = set(), [loss.grad_fn]
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(following for following, _ in node.next_functions)
    return seen


def is_leaf(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def has_other_backwards(nodes: Iterable[Any], homes: tuple[str, ...]) -> bool:
    """Whether a node is an `autograd.Function` of a module outside `homes`."""
    functions = (getattr(node, "_forward_cls", None) for node in nodes)
    return any(each is not None and not each.__module__.startswith(homes) for each in functions)


def finish_weights_early(nodes: set[Any]) -> None:
    """Backward takes a head layer by layer, not level by level, so that its gradients can leave before it is through.

    torch runs the ready node with the highest number first. Each is numbered by the latest first use among the weights
    that it leads to, which changes nothing where no weight is used twice.
    """
    inner = [node for node in nodes if not is_leaf(node)]
    if not inner or not hasattr(inner[0], "_set_sequence_nr") or has_other_backwards(inner, _LOCAL_BACKWARDS):
        return
    inner.sort(key=lambda node: node._sequence_nr())
    turns: dict[Any, int] = {}
    for place, node in enumerate(inner):
        sources = [source for source, _ in node.next_functions if source is not None]
        turns[node] = max((turns.setdefault(source, place) for source in sources), default=place)
    numbers = [node._sequence_nr() for node in inner]
    for node, number in zip(sorted(inner, key=turns.__getitem__), numbers):
        node._set_sequence_nr(number)

"""Giving DDP a gradient for parameters that this rank's batch did not use."""

from __future__ import annotations

from torch import Tensor, nn


def reaching_all(loss: Tensor, model: nn.Module) -> Tensor:
    """The same value. A head that had no instance to learn from gets zeros, where DDP would wait for ever."""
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
    return sum((parameter.flatten()[:0].sum() for parameter in unused.values()), loss)

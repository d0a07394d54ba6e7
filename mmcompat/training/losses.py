"""A step's loss: finite, and reaching every parameter that DDP waits for."""

from __future__ import annotations

import math
from typing import Any, Callable, Dict

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mmcompat.data.loading.collate import files_in
from mmcompat.distributed import graphs, group, job
from mmcompat.distributed.gradients import after_backward, reaching_all
from mmcompat.errors import UserError
from mmcompat.training.run import Run
from mmcompat.validation.trial import current_trial

Losses = Dict[str, Any]  # a tensor, or a list of them, for each term


def guarded(
    run: Run, model: nn.Module, losses: Losses, parse: Callable[[Losses], tuple[Tensor, Losses]]
) -> tuple[Tensor, Losses]:
    """During a training step. `parse` is upstream's, which gives the sum and what is logged."""
    assert run.stepping is not None
    if not run.stepping.scales_loss() and current_trial.get() is None:  # whose weights are random
        _require_finite(losses, run.stepping.iteration, run.batch)
    loss, logged = parse(losses)
    run.loss = loss.detach()
    if isinstance(run.stepping.model, DistributedDataParallel):
        reorders = loss.device.type == "cpu" and group.world_size() > 1 and run.settings.tuning
        finds_unused = run.stepping.model.find_unused_parameters
        nodes = graphs.nodes_of(loss) if reorders or not finds_unused else set()
        if reorders:
            graphs.finish_weights_early(nodes)
        if not finds_unused:
            loss = reaching_all(loss, nodes, model, run.seen_in_graphs)
        for hook in run.hooks:
            after_backward(loss, hook.backward_ends)
    return loss, logged


def _require_finite(losses: Losses, iteration: int, batch: object) -> None:
    """The other ranks wait for this one's gradients, so none of them steps either."""
    terms = {
        name: sum(part.detach().float().mean() for part in (value if isinstance(value, (list, tuple)) else [value]))
        for name, value in losses.items()
        if "loss" in name
    }
    if torch.as_tensor(sum(terms.values())).isfinite():
        return
    job.note("mistake")  # steps are seeded, so a restart would come here again
    bad = ", ".join(f"{name} is {float(value)}" for name, value in terms.items() if not math.isfinite(value))
    files = ", ".join(dict.fromkeys(files_in(batch)))
    raise UserError(
        f"The loss is not finite at iteration {iteration + 1} on rank {group.rank()}: {bad}.\n  The batch: {files}\n"
        "The weights and checkpoints are as they were before it. Check those samples, or lower the learning rate."
    )

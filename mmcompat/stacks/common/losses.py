"""A step's loss: finite, and reaching every parameter that DDP waits for."""

from __future__ import annotations

import math
from typing import Any

from mmcompat.errors import UserError
from mmcompat.patching import wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.datasets import is_a
from mmcompat.stacks.common.events import on

_REASON = "A loss that is not finite stops the job before the step, and a batch without instances does not break DDP."
_stepping: list[Any] = []  # the runner, during a training step


@on("before_train_iter")
def enter_step(runner: Any) -> None:
    _stepping[:] = [runner] if run.current is not None else []


@on("after_train_iter", when="before")
def leave_step(runner: Any) -> None:
    _stepping.clear()


@wraps("losses", "mmdet.models.detectors.base:BaseDetector._parse_losses", LINE_2, _REASON)
@wraps("losses", "mmengine.model.base_model.base_model:BaseModel.parse_losses", LINE_3, _REASON)
def parse_guarded(original: Any, model: Any, losses: Any) -> Any:
    if not _stepping:
        return original(model, losses)
    runner, runners = _stepping[0], adapter("runners")
    if not runners.scales_loss(runner):
        _require_finite(losses, runner)
    loss, logged = original(model, runners.with_every_ranks_terms(losses))
    if is_a(runner.model, "DistributedDataParallel") and not runner.model.find_unused_parameters:
        from mmcompat.distributed.gradients import reaching_all

        loss = reaching_all(loss, model)
    return loss, logged


def _require_finite(losses: Any, runner: Any) -> None:
    """The other ranks wait for this one's gradients, so none of them steps either."""
    import torch

    from mmcompat.data.loading.collate import files_in
    from mmcompat.distributed import group, job

    terms = {
        name: sum(part.detach().float().mean() for part in (value if isinstance(value, (list, tuple)) else [value]))
        for name, value in losses.items()
        if "loss" in name
    }
    if torch.as_tensor(sum(terms.values())).isfinite():
        return
    job.note("mistake")  # steps are seeded, so a restart would come here again
    bad = ", ".join(f"{name} is {float(value)}" for name, value in terms.items() if not math.isfinite(value))
    files = ", ".join(dict.fromkeys(files_in(run.current and run.current.batch)))
    raise UserError(
        f"The loss is not finite at iteration {runner.iter + 1} on rank {group.rank()}: {bad}.\n  The batch: {files}\n"
        "The weights and checkpoints are as they were before it. Check those samples, or lower the learning rate."
    )

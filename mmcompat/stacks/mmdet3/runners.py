"""What the shared code asks of this line's runners."""

from __future__ import annotations

import os
from typing import Any

from mmcompat.stacks.common.datasets import is_a
from mmcompat.stacks.common.saving import point_at


def counts_epochs(runner: Any) -> bool:
    return is_a(runner.train_loop, "EpochBasedTrainLoop")


def scales_loss(runner: Any) -> bool:
    return bool(getattr(getattr(runner.optim_wrapper, "loss_scaler", None), "is_enabled", bool)())


def with_every_ranks_terms(losses: dict[str, Any]) -> dict[str, Any]:
    """This line logs each rank's own terms."""
    return losses


def accumulates_gradients(runner: Any) -> bool:
    wrappers = getattr(runner.optim_wrapper, "optim_wrappers", None) or dict(only=runner.optim_wrapper)
    return any(getattr(wrapper, "_accumulative_counts", 1) > 1 for wrapper in wrappers.values())


def save_as(runner: Any, hook: Any, name: str) -> None:
    """From `after_train_iter`, to where the checkpoint hook saves."""
    folder = hook.out_dir if hook else runner.work_dir
    backend = {key: getattr(hook, key, None) for key in ("file_client_args", "backend_args")}
    runner.save_checkpoint(folder, name, meta=dict(epoch=runner.epoch, iter=runner.iter + 1), **backend)
    point_at(runner.work_dir, os.path.join(folder, name))

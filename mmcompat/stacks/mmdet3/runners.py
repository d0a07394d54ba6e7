"""What the shared code asks of this line's runners."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmcompat.distributed import group
from mmcompat.files import replacing
from mmcompat.stacks.common.datasets import is_a


def counts_epochs(runner: Any) -> bool:
    return is_a(runner.train_loop, "EpochBasedTrainLoop")


def scales_loss(runner: Any) -> bool:
    return bool(getattr(getattr(runner.optim_wrapper, "loss_scaler", None), "is_enabled", bool)())


def with_every_ranks_terms(losses: dict[str, Any]) -> dict[str, Any]:
    """This line logs each rank's own terms."""
    return losses


def save_now(runner: Any) -> str:
    """From `after_train_iter`. The checkpoint's name."""
    done = runner.iter + 1
    name = f"epoch_{runner.epoch}_iter_{done}.pth" if counts_epochs(runner) else f"iter_{done}.pth"
    if group.rank() == 0:
        runner.save_checkpoint(runner.work_dir, name, meta=dict(epoch=runner.epoch, iter=done))
        with replacing(Path(runner.work_dir, "last_checkpoint")) as pointer:
            pointer.write_text(str(Path(runner.work_dir, name)))
    return name

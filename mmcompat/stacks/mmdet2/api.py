"""What the shared code asks of this line."""

from __future__ import annotations

import logging
from typing import Any

from mmcompat import log


def on_cpu() -> bool:
    from mmdet.utils import get_device

    return bool(get_device() == "cpu")


def config_class() -> Any:
    from mmcv import Config

    return Config


def train_loader(runner: Any) -> Any:
    return getattr(runner.data_loader, "_dataloader", runner.data_loader)


def read_checkpoint(name: str) -> Any:
    from mmcv.runner import CheckpointLoader

    return CheckpointLoader.load_checkpoint(name, "cpu")


def revive(checkpoint: Any) -> Any:
    """This line's checkpoints are plain data already."""
    return checkpoint


def _run_logger() -> logging.Logger | None:
    logger = logging.getLogger("mmdet")
    return logger if logger.handlers else None


log.route_to(_run_logger)

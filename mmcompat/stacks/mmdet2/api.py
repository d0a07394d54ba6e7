"""What the shared code asks of this line."""

from __future__ import annotations

import logging
from typing import Any

from mmcompat import log, settings


def on_cpu() -> bool:
    import torch
    from mmcv import utils

    has_other = getattr(utils, "IS_MLU_AVAILABLE", False) or getattr(utils, "IS_NPU_AVAILABLE", False)
    return settings.current().device == "cpu" or not (torch.cuda.is_available() or has_other)


def config_class() -> Any:
    from mmcv import Config

    return Config


def train_loader(runner: Any) -> Any:
    return getattr(runner.data_loader, "_dataloader", runner.data_loader)


def read_checkpoint(name: str) -> Any:
    from mmcv.runner import CheckpointLoader

    return CheckpointLoader.load_checkpoint(name, "cpu")


def with_history_buffers(checkpoint: Any) -> Any:
    """This line's checkpoints are plain data already."""
    return checkpoint


def _run_logger() -> logging.Logger | None:
    logger = logging.getLogger("mmdet")
    return logger if logger.handlers else None


log.route_to(_run_logger)

"""What the shared code asks of this line."""

from __future__ import annotations

import logging
import sys
from typing import Any

from mmcompat import log


def on_cpu() -> bool:
    from mmengine.device import get_device

    return bool(get_device() == "cpu")


def config_class() -> Any:
    from mmengine import Config

    return Config


def train_loader(runner: Any) -> Any:
    return runner.train_dataloader


def read_checkpoint(name: str) -> Any:
    from mmengine.runner import CheckpointLoader

    return CheckpointLoader.load_checkpoint(name, "cpu")


def without_history_buffers(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """They pickle functions, for which stock mmdet on torch 2.6 and later refuses the whole file."""
    import torch

    hub = checkpoint.get("message_hub")
    if hub:
        scalars = hub["log_scalars"].items()
        hub["mmcompat_scalars"] = {name: [*map(torch.tensor, saved.data), saved.max_length] for name, saved in scalars}
        hub["log_scalars"] = {}
    return checkpoint


def with_history_buffers(checkpoint: Any) -> Any:
    """Turn the logged scalars of a loaded checkpoint back into `HistoryBuffer`s."""
    from mmengine.logging import HistoryBuffer

    from mmcompat.checkpoints.allowed import SavedHistory

    hub = checkpoint.get("message_hub") if isinstance(checkpoint, dict) else None
    if not isinstance(hub, dict):
        return checkpoint
    scalars = hub.get("log_scalars", {})
    for name, (values, counts, max_length) in hub.pop("mmcompat_scalars", {}).items():
        scalars[name] = HistoryBuffer(values.cpu().numpy(), counts.cpu().numpy(), max_length)
    for name, saved in scalars.items():
        if isinstance(saved, SavedHistory):
            scalars[name] = HistoryBuffer(saved.values, saved.counts, saved.max_length)
    return checkpoint


def _run_logger() -> logging.Logger | None:
    module = sys.modules.get("mmengine.logging")
    # Asking for the current logger would create one.
    return module.MMLogger.get_current_instance() if module and module.MMLogger._instance_dict else None


log.route_to(_run_logger)

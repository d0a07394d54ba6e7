"""The logged scalars in mmengine's checkpoints."""

from __future__ import annotations

from typing import Any

import torch

from mmcompat.checkpoints.allowed import SavedHistory
from mmcompat.versions import satisfied


def without_history_buffers(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """They pickle functions, for which stock mmdet on torch 2.6 and later refuses the whole file."""
    hub = checkpoint.get("message_hub")
    if hub:
        scalars = hub["log_scalars"].items()
        hub["mmcompat_scalars"] = {name: [*map(torch.tensor, saved.data), saved.max_length] for name, saved in scalars}
        hub["log_scalars"] = {}
    return checkpoint


def with_history_buffers(checkpoint: Any) -> Any:
    """Turn the logged scalars of a loaded checkpoint back into `HistoryBuffer`s."""
    hub = checkpoint.get("message_hub") if isinstance(checkpoint, dict) else None
    if not isinstance(hub, dict) or not satisfied("mmcv>=2"):
        return checkpoint
    from mmengine.logging import HistoryBuffer

    scalars = hub.get("log_scalars", {})
    for name, (values, counts, max_length) in hub.pop("mmcompat_scalars", {}).items():
        scalars[name] = HistoryBuffer(values.cpu().numpy(), counts.cpu().numpy(), max_length)
    for name, saved in scalars.items():
        if isinstance(saved, SavedHistory):
            scalars[name] = HistoryBuffer(saved.values, saved.counts, saved.max_length)
    return checkpoint

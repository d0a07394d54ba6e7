"""mmdet on CPU clusters and current PyTorch. Importing this package switches it on, without importing torch."""

from __future__ import annotations

from typing import Any

from mmcompat.errors import UserError
from mmcompat.patching import apply, declare_later, patches, undo
from mmcompat.settings import configure

__version__ = "0.1.0"

_CHECKS = ("Report", "check_annotation_file", "check_dataset", "check_dataset_dicts", "check_names")
_ON_TORCH = ("MMDistributedDataParallel", "RetryingDataset", "collate", "match_weights")
__all__ = ["UserError", "apply", "configure", "patches", "undo", *_CHECKS, *_ON_TORCH]


def __getattr__(name: str) -> Any:
    """These import Pillow or torch, so they load at first use."""
    if name in _CHECKS:
        from mmcompat.validation import standalone

        return getattr(standalone, name)
    if name == "MMDistributedDataParallel":
        from mmcompat.integrations.engine.engines import ddp_class

        return ddp_class()
    if name == "match_weights":
        from mmcompat.checkpoints import matching

        return matching.match_weights
    if name in _ON_TORCH:
        from mmcompat.data.loading import collate, resampling

        return collate.collate if name == "collate" else resampling.RetryingDataset
    raise AttributeError(f"module 'mmcompat' has no attribute {name!r}")


def _declare_patches() -> None:
    import mmcompat.integrations  # noqa: F401


declare_later(_declare_patches)
apply()

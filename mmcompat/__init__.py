"""mmdet on CPU clusters and current PyTorch. Importing this package switches it on, without importing torch."""

from __future__ import annotations

import importlib
from typing import Any

from mmcompat import stacks
from mmcompat.errors import UserError
from mmcompat.patching import apply, patches, undo
from mmcompat.settings import configure

__version__ = "0.1.0"

# These need torch, so they load at first use.
_LAZY = {
    "MMDistributedDataParallel": "mmcompat.stacks.public",
    "collate": "mmcompat.data.loading.collate",
    "match_weights": "mmcompat.checkpoints.matching",
    "RetryingDataset": "mmcompat.data.loading.resampling",
    "Report": "mmcompat.validation.report",
    "check_annotation_file": "mmcompat.validation.standalone",
    "check_dataset": "mmcompat.validation.standalone",
    "check_dataset_dicts": "mmcompat.validation.standalone",
    "check_names": "mmcompat.validation.standalone",
}
__all__ = ["UserError", "apply", "configure", "patches", "undo", *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'mmcompat' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


stacks.declare_patches()
apply()

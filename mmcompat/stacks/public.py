"""The public names that are upstream's own classes, patched in place."""

from __future__ import annotations

import importlib

from mmcompat.stacks import line

_wrappers = importlib.import_module("mmcv.parallel" if line() == 2 else "mmengine.model")
MMDistributedDataParallel = _wrappers.MMDistributedDataParallel

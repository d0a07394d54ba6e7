"""The two engines."""

from __future__ import annotations

import logging
import sys
from typing import Any

import torch

from mmcompat import log, settings
from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict, Engine, Library
from mmcompat.versions import satisfied


class MmcvRunner:
    """mmcv 1.x."""

    def on_cpu(self) -> bool:
        from mmcv import utils

        has_other = getattr(utils, "IS_MLU_AVAILABLE", False) or getattr(utils, "IS_NPU_AVAILABLE", False)
        return settings.current().device == "cpu" or not (torch.cuda.is_available() or has_other)

    def config_class(self) -> Any:
        from mmcv import Config

        return Config

    def read_checkpoint(self, name: str) -> ConfigDict:
        from mmcv.runner import CheckpointLoader

        return CheckpointLoader.load_checkpoint(name, "cpu")


class Mmengine:
    def on_cpu(self) -> bool:
        from mmengine.device import get_device

        return bool(get_device() == "cpu")

    def config_class(self) -> Any:
        from mmengine import Config

        return Config

    def read_checkpoint(self, name: str) -> ConfigDict:
        from mmengine.runner import CheckpointLoader

        return CheckpointLoader.load_checkpoint(name, "cpu")


def installed_engine() -> Engine:
    return MmcvRunner() if satisfied("mmcv<2") else Mmengine()


def require_importable(library: Library) -> None:
    """mmengine hides a sister's failed import behind 'not in the registry'."""
    try:
        if library.name != "mmdet":
            library.import_all()
    except ImportError as error:
        raise UserError(
            f"{library.name} cannot be imported: {error}. docs/libraries.md lists what it needs."
        ) from error


def ddp_class() -> type:
    if satisfied("mmcv<2"):
        from mmcv.parallel import MMDistributedDataParallel
    else:
        from mmengine.model import MMDistributedDataParallel
    return MMDistributedDataParallel


@log.route_to
def _mmengines_logger() -> logging.Logger | None:
    if "mmengine.logging" not in sys.modules:
        return None
    from mmengine.logging import MMLogger

    return MMLogger.get_current_instance() if MMLogger._instance_dict else None  # asking would create one

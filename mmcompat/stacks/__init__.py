"""The only code that imports mmcv, mmengine or mmdet: thin adapters from upstream to the other packages.

Patches are declared when mmcompat is imported, which must not import torch. So adapters import torch, OpenMMLab
and whatever needs them inside their functions.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from mmcompat.errors import UserError
from mmcompat.versions import installed

LINE_2 = ("mmcv<2",)
LINE_3 = ("mmcv>=2",)
BOTH_LINES = ()


def declare_patches() -> None:
    for adapters in ("common", "mmdet2", "mmdet3"):
        importlib.import_module(f"{__name__}.{adapters}")


def line() -> int:
    """The major version of the mmdet that goes with the installed mmcv."""
    version = installed("mmcv")
    if version is None:
        raise UserError("mmcv is not installed. Install mmcompat with its extra `mmdet2` or `mmdet3`.")
    return 2 if version.major < 2 else 3


def adapter(name: str) -> ModuleType:
    """The installed line's module of this name. Both lines' modules have the same functions."""
    return importlib.import_module(f"{__name__}.mmdet{line()}.{name}")

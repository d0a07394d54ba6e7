"""mmdet 3.x with newer mmcv and setuptools."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any, Iterator

from mmcompat.patching import around_import, wraps
from mmcompat.stacks import LINE_3
from mmcompat.versions import package_folder

_PACKAGES = "mmengine.utils.package_utils"
_NO_PKG_RESOURCES = "`_base_ = 'mmdet::...'` works without `pkg_resources`, which setuptools removed."


@around_import(
    "mmcv-version", "mmdet", ["mmdet>=3,<=3.3.0", "mmcv>=2.2,<2.3"], "mmdet refuses mmcv 2.2, with which it works."
)
def pass_version_assertion() -> Iterator[None]:
    import mmcv
    from mmengine.utils import digit_version

    real, mmcv.__version__ = mmcv.__version__, "2.0.1"
    try:
        yield
    finally:
        mmcv.__version__ = real
    vars(sys.modules["mmdet"])["mmcv_version"] = digit_version(real)


@wraps("package-lookup", f"{_PACKAGES}:is_installed", LINE_3, _NO_PKG_RESOURCES)
def is_installed(original: Any, package: str) -> bool:
    return bool(original(package)) if _has_pkg_resources() else package_folder(package) is not None


@wraps("package-lookup", f"{_PACKAGES}:get_installed_path", LINE_3, _NO_PKG_RESOURCES)
def installed_path(original: Any, package: str) -> str:
    if _has_pkg_resources():
        return str(original(package))
    folder = package_folder(package)
    if folder is None:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return str(folder)


@wraps(
    "package-configs",
    "mmengine.config.config:_get_external_cfg_path",
    LINE_3,
    "`_base_ = 'mmdet::...'` finds a file without first parsing every model index, which takes seconds.",
    local=True,
)
def find_shipped_config(original: Any, package_path: str, cfg_file: str) -> str:
    path = os.path.join(package_path, ".mim", "configs", cfg_file)
    return path if os.path.isfile(path) else str(original(package_path, cfg_file))


@wraps(
    "package-configs",
    "mmengine.config.config:_get_package_and_cfg_path",
    LINE_3,
    "`_base_ = 'mmdet::...'` accepts the folders `gn+ws` and `legacy_1.x`.",
    local=True,
)
def accept_any_folder(original: Any, cfg_path: str) -> tuple[str, str]:
    scope, _, path = cfg_path.partition("::")
    return original(f"{scope}::folder/file")[0], path


def _has_pkg_resources() -> bool:
    return importlib.util.find_spec("pkg_resources") is not None

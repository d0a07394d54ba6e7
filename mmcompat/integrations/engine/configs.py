"""Reading `mmcompat_cfg`, and finding a package's configs."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Any

from mmcompat.interfaces import Config
from mmcompat.patching import Original, wraps
from mmcompat.recipes import reading
from mmcompat.versions import MMCV_1, MMCV_2, package_folder

_READ = (
    "Reads and checks `mmcompat_cfg`, also after `--cfg-options`. A second config, such as a teacher's, leaves it be."
)
_METHODS = ("__init__", "merge_from_dict")
_PACKAGES = "mmengine.utils.package_utils"
_NO_PKG_RESOURCES = "`_base_ = 'mmdet::...'` works without `pkg_resources`, which setuptools removed."


@wraps("settings", [f"mmcv.utils.config:Config.{method}" for method in _METHODS], MMCV_1, _READ)
@wraps("settings", [f"mmengine.config.config:Config.{method}" for method in _METHODS], MMCV_2, _READ)
def read_settings(original: Original, config: Config, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    reading.note_read(config)


@wraps("settings", "mmcv.utils.registry:Registry.build", MMCV_1, _READ)
@wraps("settings", "mmengine.registry.registry:Registry.build", MMCV_2, _READ)
def build_under_its_own_settings(original: Original, registry: Any, /, *args: Any, **kwargs: Any) -> Any:
    with reading.settings_of_part(args[0] if args else kwargs.get("cfg")):
        return original(registry, *args, **kwargs)


@wraps("package-lookup", f"{_PACKAGES}:is_installed", MMCV_2, _NO_PKG_RESOURCES)
def is_installed(original: Original, package: str) -> bool:
    return bool(original(package)) if _has_pkg_resources() else _folder_of(package) is not None


@wraps("package-lookup", f"{_PACKAGES}:get_installed_path", MMCV_2, _NO_PKG_RESOURCES)
def installed_path(original: Original, package: str) -> str:
    if _has_pkg_resources():
        return str(original(package))
    folder = _folder_of(package)
    if folder is None:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return str(folder)


@wraps(
    "package-configs",
    "mmengine.config.config:_get_external_cfg_path",
    MMCV_2,
    "`_base_ = 'mmdet::...'` finds a file without first parsing every model index, which takes seconds.",
    local=True,
)
def find_shipped_config(original: Original, package_path: str, cfg_file: str) -> str:
    path = os.path.join(package_path, ".mim", "configs", cfg_file)
    return path if os.path.isfile(path) else str(original(package_path, cfg_file))


@wraps(
    "package-configs",
    "mmengine.config.config:_get_package_and_cfg_path",
    MMCV_2,
    "`_base_ = 'mmdet::...'` accepts the folders `gn+ws` and `legacy_1.x`.",
    local=True,
)
def accept_any_folder(original: Original, cfg_path: str) -> tuple[str, str]:
    scope, _, path = cfg_path.partition("::")
    return original(f"{scope}::folder/file")[0], path


def _folder_of(distribution: str) -> Path | None:
    return package_folder({"mmsegmentation": "mmseg"}.get(distribution, distribution))


def _has_pkg_resources() -> bool:
    return importlib.util.find_spec("pkg_resources") is not None

"""Reading `mmcompat_cfg`. The plugin is imported part-way through `Config.fromfile`, and is handed no config."""

from __future__ import annotations

import dataclasses
import shlex
import weakref
from typing import Any, ContextManager

from mmcompat import settings
from mmcompat.errors import UserError
from mmcompat.patching import wraps
from mmcompat.recipes.editing import dicts_in
from mmcompat.recipes.model import ignore_index
from mmcompat.recipes.version1 import is_version_1
from mmcompat.stacks import LINE_2, LINE_3

_READ = (
    "Reads and checks `mmcompat_cfg`, also after `--cfg-options`. A second config, such as a teacher's, leaves it be."
)
_METHODS = ("__init__", "merge_from_dict")
_read: weakref.WeakSet[Any] = weakref.WeakSet()  # the configs that are still in use


@wraps("settings", [f"mmcv.utils.config:Config.{method}" for method in _METHODS], LINE_2, _READ)
@wraps("settings", [f"mmengine.config.config:Config.{method}" for method in _METHODS], LINE_3, _READ)
def read_settings(original: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    # Upstream also wraps small dicts in a Config. Those have no file, and say nothing about the run.
    if settings.are_fixed() or not (config.filename or "mmcompat_cfg" in config):
        return
    # A config that does not speak of mmcompat leaves the settings of one that does and is still in use.
    if _speaks_of_mmcompat(config) or not any(map(_speaks_of_mmcompat, _read)):
        adopt(config)
    _read.add(config)


def _speaks_of_mmcompat(config: Any) -> bool:
    return "mmcompat_cfg" in config or "mmcompat" in str(config.get("custom_imports"))


@wraps("settings", "mmcv.utils.registry:Registry.build", LINE_2, _READ)
@wraps("settings", "mmengine.registry.registry:Registry.build", LINE_3, _READ)
def build_under_its_own_settings(original: Any, registry: Any, /, *args: Any, **kwargs: Any) -> Any:
    with settings_of_part(args[0] if args else kwargs.get("cfg")):
        return original(registry, *args, **kwargs)


def settings_of_part(part: Any) -> ContextManager[None]:
    """For building a part of a config, which need not be the config that was read last."""
    if not settings.are_fixed():
        for config in list(_read):
            if any(node is part for node in dicts_in(config._cfg_dict)):
                adopt(config)
    return settings.fixed()


def adopt(config: Any) -> None:
    given = settings.Settings.parse(config.get("mmcompat_cfg"))
    if given.ignore_index is None:
        given = dataclasses.replace(given, ignore_index=ignore_index(config.get("model")))
    if given.precision == "auto" and _is_mixed_precision(config):
        given = dataclasses.replace(given, precision="bf16")
    settings.use(given)


def refuse_version_1(config: Any) -> None:
    if is_version_1(config):
        name = shlex.quote(str(config.filename))
        raise UserError(f"{name} is in mmdet 1.x's dialect. Rewrite it for this mmdet with: mmcompat migrate {name}")


def _is_mixed_precision(config: Any) -> bool:
    optimizers = str([config.get(key) for key in ("optim_wrapper", "optimizer_config")])
    return config.get("fp16") is not None or "AmpOptimWrapper" in optimizers or "Fp16OptimizerHook" in optimizers

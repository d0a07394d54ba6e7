"""Reading a config, and choosing the settings in use. The plugin is imported part-way through `Config.fromfile`."""

from __future__ import annotations

import dataclasses
import shlex
import traceback
import weakref
from pathlib import Path
from typing import Any, ContextManager

from mmcompat import settings
from mmcompat.errors import UserError
from mmcompat.interfaces import Config, Engine
from mmcompat.recipes.model import ignore_index
from mmcompat.recipes.version1 import is_version_1

_alive: weakref.WeakSet[Config] = weakref.WeakSet()  # the configs that have been read and are still in use


def read_config(
    engine: Engine, path: str | Path, import_custom_modules: bool = False, allow_version_1: bool = False
) -> Config:
    if not Path(path).is_file():
        raise UserError(f"There is no config file {path}.")
    config_class = engine.config_class()
    try:
        config = config_class.fromfile(str(path), import_custom_modules=import_custom_modules)
    except UserError:
        raise
    except Exception as error:  # a config is the user's own program, so it can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at line {lines[0]}" if lines else ""
        cause = error.__cause__ if isinstance(error, ImportError) and error.__cause__ else error
        raise UserError(f"Cannot read the config {path}{where}: {type(cause).__name__}: {cause}") from error
    if not allow_version_1:
        refuse_version_1(config)
    adopt(config)
    return config


def settings_of(config: Config) -> settings.Settings:
    given = settings.Settings.parse(config.get("mmcompat_cfg"))
    if given.ignore_index is None:
        given = dataclasses.replace(given, ignore_index=ignore_index(config.get("model")))
    if given.precision == "auto" and _is_mixed_precision(config):
        import torch

        if given.device == "cpu" or not torch.cuda.is_available():  # a GPU keeps the config's own kind
            given = dataclasses.replace(given, precision="bf16")
    return given


def adopt(config: Config) -> None:
    settings.use(settings_of(config))
    _alive.add(config)


def note_read(config: Config) -> None:
    """A config that does not speak of mmcompat leaves the settings of one that does and is still in use."""
    # Upstream also wraps small dicts in a Config. Those have no file, and say nothing about the run.
    if not settings.are_fixed() and (config.filename or "mmcompat_cfg" in config):
        if _speaks_of_mmcompat(config) or not any(map(_speaks_of_mmcompat, _alive)):
            adopt(config)
        _alive.add(config)


def owners_of(part: object) -> list[Config]:
    return [config for config in list(_alive) if _holds(config._cfg_dict, part)]


def _holds(node: Any, part: object) -> bool:
    """Quicker than `dicts_in`, since `inference_detector` builds its pipeline anew for every image."""
    children = dict.values(node) if isinstance(node, dict) else node
    return node is part or any(_holds(child, part) for child in children if isinstance(child, (dict, list, tuple)))


def settings_of_part(part: object) -> ContextManager[settings.Settings]:
    """For building a part of a config, which need not be the config that was read last."""
    for config in () if settings.are_fixed() else owners_of(part):
        adopt(config)
    return settings.fixed()


def _speaks_of_mmcompat(config: Config) -> bool:
    return "mmcompat_cfg" in config or "mmcompat" in str(config.get("custom_imports"))


def refuse_version_1(config: Config) -> None:
    if is_version_1(config):
        name = shlex.quote(str(config.filename))
        raise UserError(f"{name} is in mmdet 1.x's dialect. Rewrite it for this mmdet with: mmcompat migrate {name}")


def _is_mixed_precision(config: Config) -> bool:
    optimizers = str([config.get(key) for key in ("optim_wrapper", "optimizer_config")])
    return config.get("fp16") is not None or "AmpOptimWrapper" in optimizers or "Fp16OptimizerHook" in optimizers

"""Reading `mmcompat_cfg`. The plugin is imported part-way through `Config.fromfile`, and is handed no config."""

from __future__ import annotations

import dataclasses
import shlex
from typing import Any

from mmcompat import settings
from mmcompat.errors import UserError
from mmcompat.patching import wraps
from mmcompat.recipes.model import ignore_index
from mmcompat.recipes.version1 import is_version_1
from mmcompat.stacks import LINE_2, LINE_3

_READ = "Reads and checks `mmcompat_cfg`, also after `--cfg-options`."
_METHODS = ("__init__", "merge_from_dict")


@wraps("settings", [f"mmcv.utils.config:Config.{method}" for method in _METHODS], LINE_2, _READ)
@wraps("settings", [f"mmengine.config.config:Config.{method}" for method in _METHODS], LINE_3, _READ)
def read_settings(original: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    # Upstream also wraps small dicts in a Config. Those have no file, and say nothing about the run.
    if config.filename or "mmcompat_cfg" in config:
        adopt(config)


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

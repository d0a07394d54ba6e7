"""Reading checkpoints: restricted, behind every scheme of upstream's `CheckpointLoader`, and matched to the model."""

from __future__ import annotations

import logging
import os
from typing import Any, Mapping

from torch import nn

from mmcompat.checkpoints import hub, loading, origins
from mmcompat.checkpoints.matching import tensors_in
from mmcompat.errors import UserError
from mmcompat.integrations.engine.mmengine.history import with_history_buffers
from mmcompat.patching import Original, Overlay, arguments, replaces, wraps
from mmcompat.recipes.mistakes import config_mistakes
from mmcompat.structure import unwrapped
from mmcompat.training.run import current_run
from mmcompat.training.weights import load_weights
from mmcompat.versions import MMCV_1, MMCV_2

_FILES = "Checkpoints are unpickled through an allow-list that covers what mmdet writes. safetensors files load."
_URLS = "Downloaded weights are unpickled through the same allow-list."
_SOURCES = "Adds `hf://` weights, and checkpoints that another rank holds. An absent file gets a message."
_MATCHED = "Keys are matched, each load says what it did, and a load that would mislead stops the job."
_PREFIX = "The default rule strips `module.` only. Its unescaped dot also mangled keys such as `modules.0`."
_silent = logging.Logger("silent", logging.CRITICAL)


@replaces("load-file", "mmcv.runner.checkpoint:torch", MMCV_1, _FILES, local=True)
@replaces("load-file", "mmengine.runner.checkpoint:torch", MMCV_2, _FILES, local=True)
def restrict_files(torch: Any) -> Overlay:
    def load(source: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """Restricted whatever `weights_only` says: onedl-mmengine turns it off for a file that it refuses."""
        return loading.load(source, map_location)

    return Overlay(torch, load=load)


@wraps("load-url", "mmcv.runner.checkpoint:load_url", MMCV_1, _URLS, local=True)
@wraps("load-url", "mmengine.runner.checkpoint:load_url", MMCV_2, _URLS, local=True)
def restrict_urls(original: Original, *args: Any, **kwargs: Any) -> Any:
    return loading.load_url(*args, **kwargs)


@wraps("load-sources", "mmcv.runner.checkpoint:CheckpointLoader.load_checkpoint", MMCV_1, _SOURCES)
@wraps("load-sources", "mmengine.runner.checkpoint:CheckpointLoader.load_checkpoint", MMCV_2, _SOURCES)
def read(original: Original, loader: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    name, run = os.fspath(filename), current_run()
    if run is not None and name in run.shared_checkpoints:
        checkpoint: Any = run.shared_checkpoints.pop(name)
    else:
        with config_mistakes():
            checkpoint = original(loader, hub.download(name) if name.startswith(hub.PREFIX) else name, *args, **kwargs)
    if hasattr(checkpoint, "state_dict") and callable(checkpoint.state_dict):  # a whole model, from a trusted file
        checkpoint = checkpoint.state_dict()
    if not isinstance(checkpoint, Mapping):
        raise UserError(f"{name} holds a {type(checkpoint).__name__}, where a dict of weights was expected.")
    origins.note(name, checkpoint)
    return with_history_buffers(checkpoint)


@wraps("load-weights", "mmcv.runner.checkpoint:load_state_dict", MMCV_1, _MATCHED)
@wraps("load-weights", "mmengine.runner.checkpoint:load_state_dict", MMCV_2, _MATCHED)
def load_matched(
    original: Original, module: nn.Module, state_dict: Any, strict: bool = False, logger: Any = None
) -> None:

    model, origin = unwrapped(module), origins.of(state_dict)
    if origin is None and not strict and not tensors_in(state_dict) and model.state_dict():
        raise UserError(
            "Next to nothing loaded: the checkpoint has no weights, or none under the prefix that is asked for."
        )
    if origin is None or strict:
        original(module, state_dict, strict, logger)
    else:
        load_weights(model, state_dict, origin, lambda state: original(model, state, False, _silent))


@wraps("load-prefix", "mmcv.runner.base_runner:BaseRunner.load_checkpoint", MMCV_1, _PREFIX)
@wraps("load-prefix", "mmengine.runner.runner:Runner.load_checkpoint", MMCV_2, _PREFIX)
def escape_default_rule(original: Original, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if call.arguments["revise_keys"] == [("^module.", "")]:
        call.arguments["revise_keys"] = [(r"^module\.", "")]
    return original(*call.args, **call.kwargs)


@wraps(
    "config-in-checkpoint",
    "mmengine.infer.infer:BaseInferencer._init_model",
    MMCV_2,
    "An inferencer does not run the config text that a checkpoint holds.",
)
def refuse_config_text(
    original: Original, inferencer: Any, cfg: Any, weights: str | None, *args: Any, **kwargs: Any
) -> Any:
    if not cfg and weights is not None and not loading.is_trusted(str(weights)):
        raise UserError(
            f"Without a config, the config text inside {weights} would be run as Python. Pass the config as `model`, "
            f"or trust the file with mmcompat.configure(trusted_checkpoints=[{str(weights)!r}])."
        )
    return original(inferencer, cfg, weights, *args, **kwargs)

"""Reading checkpoints: restricted, behind every scheme of upstream's `CheckpointLoader`."""

from __future__ import annotations

import dataclasses
import os
import weakref
from typing import Any, Mapping

from mmcompat.checkpoints import hub
from mmcompat.checkpoints.run_state import meta_of
from mmcompat.errors import UserError
from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.stacks.common.mistakes import config_mistakes

_FILES = "Checkpoints are unpickled through an allow-list that covers what mmdet writes. safetensors files load."
_URLS = "Downloaded weights are unpickled through the same allow-list."
_SOURCES = "Adds `hf://` weights, and checkpoints that another rank holds. An absent file gets a message."


@dataclasses.dataclass
class Origin:
    """The checkpoint that was read last. Upstream hands its tensors on without its name."""

    name: str
    meta: Mapping[str, Any]
    tensors: Mapping[int, Any]


last_read: Origin | None = None
# Checkpoints that the ranks have already shared, by the name that upstream will ask for.
provided: dict[str, Any] = {}


@replaces("load-file", "mmcv.runner.checkpoint:torch", LINE_2, _FILES, local=True)
@replaces("load-file", "mmengine.runner.checkpoint:torch", LINE_3, _FILES, local=True)
def restrict_files(torch: Any) -> Overlay:
    def load(source: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """Restricted whatever `weights_only` says: onedl-mmengine turns it off for a file that it refuses."""
        from mmcompat.checkpoints import loading

        return loading.load(source, map_location)

    return Overlay(torch, load=load)


@wraps("load-url", "mmcv.runner.checkpoint:load_url", LINE_2, _URLS, local=True)
@wraps("load-url", "mmengine.runner.checkpoint:load_url", LINE_3, _URLS, local=True)
def restrict_urls(original: Any, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.checkpoints import loading

    return loading.load_url(*args, **kwargs)


@wraps("load-sources", "mmcv.runner.checkpoint:CheckpointLoader.load_checkpoint", LINE_2, _SOURCES)
@wraps("load-sources", "mmengine.runner.checkpoint:CheckpointLoader.load_checkpoint", LINE_3, _SOURCES)
def read(original: Any, loader: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.checkpoints.matching import tensors_in

    global last_read
    name = os.fspath(filename)
    if name in provided:
        checkpoint = provided.pop(name)
    else:
        with config_mistakes():
            checkpoint = original(loader, hub.download(name) if name.startswith(hub.PREFIX) else name, *args, **kwargs)
    if hasattr(checkpoint, "state_dict") and callable(checkpoint.state_dict):  # a whole model, from a trusted file
        checkpoint = checkpoint.state_dict()
    if not isinstance(checkpoint, Mapping):
        raise UserError(f"{name} holds a {type(checkpoint).__name__}, where a dict of weights was expected.")
    tensors = weakref.WeakValueDictionary({id(t): t for t in tensors_in(checkpoint).values() if t.shape != ()})
    last_read = Origin(name, meta_of(checkpoint), tensors)
    return adapter("api").with_history_buffers(checkpoint)


@wraps(
    "config-in-checkpoint",
    "mmengine.infer.infer:BaseInferencer._init_model",
    LINE_3,
    "An inferencer does not run the config text that a checkpoint holds.",
)
def refuse_config_text(original: Any, inferencer: Any, cfg: Any, weights: str | None, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.checkpoints.loading import is_trusted

    if not cfg and weights is not None and not is_trusted(str(weights)):
        raise UserError(
            f"Without a config, the config text inside {weights} would be run as Python. Pass the config as `model`, "
            f"or trust the file with mmcompat.configure(trusted_checkpoints=[{str(weights)!r}])."
        )
    return original(inferencer, cfg, weights, *args, **kwargs)

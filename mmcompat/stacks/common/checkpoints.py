"""Restricted loading behind every scheme of upstream's `CheckpointLoader`."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.stacks.common.mistakes import config_mistakes

_FILES = "Checkpoints are unpickled through an allow-list that covers what mmdet writes."
_URLS = "Downloaded weights are unpickled through the same allow-list."
_ABSENT = "A checkpoint that does not exist gets a message."


@replaces("load-file", "mmcv.runner.checkpoint:torch", LINE_2, _FILES, local=True)
@replaces("load-file", "mmengine.runner.checkpoint:torch", LINE_3, _FILES, local=True)
def restrict_files(torch: Any) -> Overlay:
    def load(source: Any, map_location: Any = None) -> Any:
        from mmcompat.checkpoints import loading

        return adapter("api").revive(loading.load(source, map_location))

    return Overlay(torch, load=load)


@wraps("load-url", "mmcv.runner.checkpoint:load_url", LINE_2, _URLS, local=True)
@wraps("load-url", "mmengine.runner.checkpoint:load_url", LINE_3, _URLS, local=True)
def restrict_urls(original: Any, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.checkpoints import loading

    return adapter("api").revive(loading.load_url(*args, **kwargs))


@wraps("load-absent", "mmcv.runner.checkpoint:CheckpointLoader.load_checkpoint", LINE_2, _ABSENT)
@wraps("load-absent", "mmengine.runner.checkpoint:CheckpointLoader.load_checkpoint", LINE_3, _ABSENT)
def name_absent_file(original: Any, *args: Any, **kwargs: Any) -> Any:
    with config_mistakes():
        return original(*args, **kwargs)

"""Saves that are marked and atomic, with an old checkpoint removed only after the new one is whole."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Iterator

from mmcompat.checkpoints import mark
from mmcompat.files import replace_link, replacing
from mmcompat.patching import Overlay, arguments, wraps
from mmcompat.stacks import LINE_2, LINE_3
from mmcompat.stacks.common import run

_SAVE = "A checkpoint is whole or absent, and says what its labels mean and where training stood."
_POINTER = "The pointer to the latest checkpoint is replaced in one step."
_REMOVAL = "An old checkpoint is removed only after the new one is whole."
_HOOK_3 = "mmengine.hooks.checkpoint_hook"


def _marked(meta: Any) -> dict[str, Any]:
    from mmcompat.checkpoints.saving import plain_data

    meta = plain_data(meta or {})
    # Outside a run, such as in a converter, nothing is known about the labels.
    return dict(meta, **{mark.KEY: run.current.stamp()}) if run.current and run.current.training else meta


@wraps("save", "mmcv.runner.checkpoint:save_checkpoint", LINE_2, _SAVE)
def save_model(original: Any, *args: Any, **kwargs: Any) -> None:
    from mmcompat.checkpoints.saving import atomically, require_finite

    call = arguments(original, *args, **kwargs)
    filename, meta = call.arguments["filename"], call.arguments["meta"]
    if not isinstance(meta, (dict, type(None))) or call.arguments["file_client_args"]:
        original(*args, **kwargs)
        return
    meta = _marked(meta)
    if mark.KEY in meta and run.current is not None:
        require_finite(call.arguments["model"].state_dict(), filename)
        meta.update(run.current.position_to_save)
    with atomically(filename) as partial:
        call.arguments.update(filename=partial, meta=meta)
        original(*call.args, **call.kwargs)


@wraps("save", "mmengine.runner.checkpoint:save_checkpoint", LINE_3, _SAVE)
def save_dict(original: Any, checkpoint: Any, filename: str, *args: Any, **kwargs: Any) -> None:
    from mmcompat.checkpoints.saving import atomically, plain_data, require_finite
    from mmcompat.stacks.mmdet3.api import without_history_buffers

    if run.current is not None and isinstance(checkpoint, dict) and "meta" in checkpoint:
        require_finite(checkpoint.get("state_dict", {}), filename)
        parts = {
            key: plain_data(checkpoint[key])
            for key in ("optimizer", "param_schedulers", "message_hub")
            if key in checkpoint
        }
        checkpoint = without_history_buffers({**checkpoint, **parts, "meta": _marked(checkpoint["meta"])})
    with atomically(filename) as partial:
        original(checkpoint, partial, *args, **kwargs)


@wraps("save-pointer", "mmcv.utils.path:symlink", LINE_2, _POINTER)
def link_in_one_step(original: Any, src: str, dst: str, overwrite: bool = True, **kwargs: Any) -> None:
    if overwrite and not kwargs:
        replace_link(src, Path(dst))
    else:
        original(src, dst, overwrite, **kwargs)


@wraps("save-pointer", f"{_HOOK_3}:open", LINE_3, _POINTER, local=True)
def open_for_replacing(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    @contextlib.contextmanager
    def whole() -> Iterator[Any]:
        with replacing(Path(file)) as partial, original(partial, mode, *args, **kwargs) as opened:
            yield opened

    return whole() if mode == "w" else original(file, mode, *args, **kwargs)


@wraps("save-then-remove", "mmcv.runner.hooks.evaluation:EvalHook._save_ckpt", LINE_2, _REMOVAL)
@wraps(
    "save-then-remove",
    [f"{_HOOK_3}:CheckpointHook.{method}" for method in ("_save_checkpoint_with_step", "_save_best_checkpoint")],
    LINE_3,
    _REMOVAL,
)
def remove_afterwards(original: Any, hook: Any, *args: Any, **kwargs: Any) -> None:
    attribute = "file_backend" if hasattr(hook, "file_backend") else "file_client"
    backend, removals = getattr(hook, attribute), []

    def later(remove: Any, path: str) -> None:
        removals.append((remove, path, _identity(path)))

    deferred = {
        name: functools.partial(later, getattr(backend, name))
        for name in ("remove", "rmtree")
        if hasattr(backend, name)
    }
    setattr(hook, attribute, Overlay(backend, **deferred))
    try:
        original(hook, *args, **kwargs)
    finally:
        setattr(hook, attribute, backend)
    for remove, path, identity in removals:
        if _identity(path) == identity:  # otherwise the new checkpoint has the old one's name
            remove(path)


def _identity(path: str) -> int | None:
    return os.stat(path).st_ino if os.path.exists(path) else None

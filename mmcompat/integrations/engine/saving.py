"""Atomic saves that say where training stood. An old checkpoint is removed only after the new one is whole."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, Iterator

from mmcompat.checkpoints.saving import atomically, file_identity, plain_data, require_finite
from mmcompat.files import replace_link, replacing
from mmcompat.integrations.engine.mmengine.history import without_history_buffers
from mmcompat.integrations.engine.runners import view_of
from mmcompat.patching import Original, Overlay, arguments, wraps
from mmcompat.structure import unwrapped
from mmcompat.training import saving
from mmcompat.training.run import current_run
from mmcompat.versions import MMCV_1, MMCV_2

_SAVE = "A checkpoint is whole or absent, and says what its labels mean and where training stood."
_POINTER = "The pointer to the latest checkpoint is replaced in one step."
_REMOVAL = "An old checkpoint is removed only after the new one is whole."
_RESUMABLE = "A checkpoint keeps gradients that are being accumulated. `max_keep_ckpts` covers a SIGTERM's."
_HOOK_3 = "mmengine.hooks.checkpoint_hook"


@wraps("save", "mmcv.runner.checkpoint:save_checkpoint", MMCV_1, _SAVE)
def save_model(original: Original, *args: Any, **kwargs: Any) -> None:
    call, run = arguments(original, *args, **kwargs), current_run()
    filename, meta = call.arguments["filename"], plain_data(call.arguments["meta"])
    # Outside a run, such as in a converter, nothing is known about the labels.
    if run is not None and run.training and isinstance(meta or {}, dict):
        require_finite(unwrapped(call.arguments["model"]), None, filename)
        meta = {**(meta or {}), **saving.additions_to_meta(run), **run.position.counters}
    with atomically(filename, (call.arguments["file_client_args"] or {}).get("backend", "disk") == "disk") as partial:
        call.arguments.update(filename=partial, meta=meta)
        original(*call.args, **call.kwargs)


@wraps("save", "mmengine.runner.checkpoint:save_checkpoint", MMCV_2, _SAVE)
def save_dict(original: Original, checkpoint: Any, filename: str, *args: Any, **kwargs: Any) -> None:
    run, given = current_run(), arguments(original, checkpoint, filename, *args, **kwargs).arguments
    if run is not None and run.model is not None and isinstance(checkpoint, dict) and "meta" in checkpoint:
        require_finite(run.model, checkpoint.get("state_dict"), filename)
        plain = checkpoint.keys() & {"meta", "optimizer", "param_schedulers", "message_hub"}
        checkpoint = without_history_buffers({**checkpoint, **{key: plain_data(checkpoint[key]) for key in plain}})
        checkpoint["meta"].update(saving.additions_to_meta(run) if run.training else {})
    backend = (given["backend_args"] or given["file_client_args"] or {}).get("backend", "local")
    with atomically(filename, backend in ("local", "disk")) as partial:
        original(checkpoint, partial, *args, **kwargs)


@wraps("save-resumable", "mmcv.runner.hooks.checkpoint:CheckpointHook._save_checkpoint", MMCV_1, _RESUMABLE)
@wraps("save-resumable", f"{_HOOK_3}:CheckpointHook._save_checkpoint", MMCV_2, _RESUMABLE)
def save_periodic(original: Original, hook: Any, runner: Any) -> None:
    run = current_run()
    with contextlib.nullcontext() if run is None else saving.resumable(run, view_of(runner)):
        original(hook, runner)
    last = (getattr(runner, "meta", None) or {}).get("hook_msgs", {}).get("last_ckpt")
    if run is not None and last and hook.out_dir != runner.work_dir and runner.rank == 0:
        saving.point_at(runner.work_dir, last)  # 2.x leaves no trace of out_dir there, and out_dir may change


@wraps("save-pointer", "mmcv.utils.path:symlink", MMCV_1, _POINTER)
def link_in_one_step(original: Original, src: str, dst: str, overwrite: bool = True, **kwargs: Any) -> None:
    if overwrite and not kwargs:
        replace_link(src, Path(dst))
    else:
        original(src, dst, overwrite, **kwargs)


@wraps("save-pointer", f"{_HOOK_3}:open", MMCV_2, _POINTER, local=True)
def open_for_replacing(original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    @contextlib.contextmanager
    def whole() -> Iterator[Any]:
        with replacing(Path(file)) as partial, original(partial, mode, *args, **kwargs) as opened:
            yield opened

    return whole() if mode == "w" else original(file, mode, *args, **kwargs)


@wraps("save-then-remove", "mmcv.runner.hooks.evaluation:EvalHook._save_ckpt", MMCV_1, _REMOVAL)
@wraps(
    "save-then-remove",
    [f"{_HOOK_3}:CheckpointHook.{method}" for method in ("_save_checkpoint_with_step", "_save_best_checkpoint")],
    MMCV_2,
    _REMOVAL,
)
def remove_afterwards(original: Original, hook: Any, *args: Any, **kwargs: Any) -> None:
    attribute = "file_backend" if hasattr(hook, "file_backend") else "file_client"
    backend, removals = getattr(hook, attribute), []

    def later(remove: Any, path: str) -> None:
        removals.append((remove, path, file_identity(path)))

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
        if file_identity(path) == identity:  # otherwise the new checkpoint has the old one's name
            remove(path)

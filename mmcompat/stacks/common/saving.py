"""Saves that are marked and atomic, with an old checkpoint removed only after the new one is whole."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Iterator

from mmcompat.checkpoints import run_state
from mmcompat.files import replace_link, replacing
from mmcompat.patching import Overlay, arguments, wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.stacks.common import run
from mmcompat.stacks.common.datasets import is_a
from mmcompat.stacks.common.events import on
from mmcompat.stacks.common.weights import unwrapped

_SAVE = "A checkpoint is whole or absent, and says what its labels mean and where training stood."
_POINTER = "The pointer to the latest checkpoint is replaced in one step."
_REMOVAL = "An old checkpoint is removed only after the new one is whole."
_RESUMABLE = "A checkpoint keeps gradients that are being accumulated. `max_keep_ckpts` covers a SIGTERM's."
_HOOK_3 = "mmengine.hooks.checkpoint_hook"


def _marked(meta: Any) -> dict[str, Any]:
    from mmcompat.checkpoints.saving import plain_data

    meta = plain_data(meta or {})
    # Outside a run, such as in a converter, nothing is known about the labels.
    if run.current is None or not run.current.training:
        return meta
    gradients = {run_state.GRADIENTS_KEY: run.current.accumulated} if run.current.accumulated else {}
    return {**meta, run_state.KEY: run.current.stamp(), **gradients}


@on("before_train_iter", when="before")
def restore_gradients(runner: Any) -> None:
    from mmcompat.distributed import accumulated

    if run.current is not None and run.current.accumulated:
        accumulated.restore(unwrapped(runner.model), run.current.accumulated)
        run.current.accumulated = []


@contextlib.contextmanager
def _resumable(current: run.Run, runner: Any, hook: Any) -> Iterator[None]:
    """Collective, around a save that training can go on from."""
    from mmcompat.distributed import accumulated, group

    if adapter("runners").accumulates_gradients(runner):
        current.accumulated = accumulated.collect(unwrapped(runner.model))
    superseded, identity = current.interim_checkpoint, _identity(current.interim_checkpoint or "")
    try:
        yield
    finally:
        current.accumulated = []
    current.saved_after, current.interim_checkpoint = current.position_to_save.get("iter", runner.iter), None
    is_limited = getattr(hook, "max_keep_ckpts", -1) > 0
    if superseded and identity and is_limited and group.rank() == 0 and _identity(superseded) == identity:
        os.remove(superseded)


@wraps("save-resumable", "mmcv.runner.hooks.checkpoint:CheckpointHook._save_checkpoint", LINE_2, _RESUMABLE)
@wraps("save-resumable", f"{_HOOK_3}:CheckpointHook._save_checkpoint", LINE_3, _RESUMABLE)
def save_periodic(original: Any, hook: Any, runner: Any) -> None:
    with _resumable(run.current, runner, hook) if run.current is not None else contextlib.nullcontext():
        original(hook, runner)
    last = (getattr(runner, "meta", None) or {}).get("hook_msgs", {}).get("last_ckpt")
    if last and hook.out_dir != runner.work_dir and runner.rank == 0:
        point_at(runner.work_dir, last)  # 2.x leaves no trace of out_dir there, and out_dir may change


def save_interim(current: run.Run, runner: Any) -> str:
    """Collective, after an iteration's hooks. The checkpoint's name."""
    from mmcompat.distributed import group

    done, runners = runner.iter + 1, adapter("runners")
    if current.saved_after == done:
        return "nothing more, since that iteration has a checkpoint"
    name = f"epoch_{runner.epoch}_iter_{done}.pth" if runners.counts_epochs(runner) else f"iter_{done}.pth"
    hook = next((hook for hook in runner.hooks if is_a(hook, "CheckpointHook")), None)
    current.mark.is_interim = True
    with _resumable(current, runner, hook):
        if group.rank() == 0:
            runners.save_as(runner, hook, name)
    return name


def point_at(work_dir: str, checkpoint: str) -> None:
    with replacing(Path(work_dir, "last_checkpoint")) as pointer:
        pointer.write_text(checkpoint if "://" in checkpoint else os.path.abspath(checkpoint))


@wraps("save", "mmcv.runner.checkpoint:save_checkpoint", LINE_2, _SAVE)
def save_model(original: Any, *args: Any, **kwargs: Any) -> None:
    from mmcompat.checkpoints.saving import atomically, require_finite

    call = arguments(original, *args, **kwargs)
    filename, meta = call.arguments["filename"], call.arguments["meta"]
    if not isinstance(meta, (dict, type(None))):
        original(*args, **kwargs)
        return
    meta = _marked(meta)
    if run_state.KEY in meta and run.current is not None:
        require_finite(unwrapped(call.arguments["model"]), None, filename)
        meta.update(run.current.position_to_save)
    backend = (call.arguments["file_client_args"] or {}).get("backend", "disk")
    with atomically(filename, backend == "disk") as partial:
        call.arguments.update(filename=partial, meta=meta)
        original(*call.args, **call.kwargs)


@wraps("save", "mmengine.runner.checkpoint:save_checkpoint", LINE_3, _SAVE)
def save_dict(original: Any, checkpoint: Any, filename: str, *args: Any, **kwargs: Any) -> None:
    from mmcompat.checkpoints.saving import atomically, plain_data, require_finite
    from mmcompat.stacks.mmdet3.api import without_history_buffers

    if run.current is not None and isinstance(checkpoint, dict) and "meta" in checkpoint:
        require_finite(run.current.model, checkpoint.get("state_dict"), filename)
        parts = {
            key: plain_data(checkpoint[key])
            for key in ("optimizer", "param_schedulers", "message_hub")
            if key in checkpoint
        }
        checkpoint = without_history_buffers({**checkpoint, **parts, "meta": _marked(checkpoint["meta"])})
    given = arguments(original, checkpoint, filename, *args, **kwargs).arguments
    backend = (given["backend_args"] or given["file_client_args"] or {}).get("backend", "local")
    with atomically(filename, backend in ("local", "disk")) as partial:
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

"""Each engine's runner as a `RunnerView`, and its hook points."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Iterator

from torch.utils.data import DataLoader

from mmcompat.interfaces import ConfigDict, RunnerView
from mmcompat.patching import Original, wraps
from mmcompat.structure import is_a
from mmcompat.training.run import current_run
from mmcompat.versions import MMCV_1, MMCV_2, satisfied

_REASON = "Lets mmcompat act before and after a runner's hooks, without being one of them."
# The runner's name for a point, and the method of our hooks that comes before or after its own.
_BEFORE = dict(
    before_train_iter="step_starts", after_train_iter="step_ends", after_train_epoch="epoch_ends", after_run="run_ends"
)
_AFTER = dict(
    before_train="training_starts",
    after_train_epoch="epoch_is_done",
    before_train_epoch="epoch_starts",
    after_train_iter="step_is_done",
    before_val_epoch="evaluation_starts",
)


class _AnyRunner:
    iteration: int
    epoch: int
    max_iterations: int
    max_epochs: int

    def __init__(self, runner: Any, training: bool) -> None:
        self.runner, self.model, self.work_dir = runner, runner.model, runner.work_dir
        # Asking mmengine's runner for these would build its training loop.
        counters = (runner.iter, runner.epoch, runner.max_iters, runner.max_epochs) if training else (0, 0, 0, 0)
        self.iteration, self.epoch, self.max_iterations, self.max_epochs = counters

    def jump_to(self, epoch: int, iteration: int) -> None:
        counting = getattr(self.runner, "train_loop", self.runner)
        counting._epoch, counting._iter = epoch, iteration

    @property
    def checkpoint_hook(self) -> Any:
        return next((hook for hook in self.runner.hooks if is_a(hook, "CheckpointHook")), None)

    def limits_checkpoints(self) -> bool:
        return bool(getattr(self.checkpoint_hook, "max_keep_ckpts", -1) > 0)


class MmcvRunnerView(_AnyRunner):
    def train_loader(self) -> DataLoader[Any]:
        return getattr(self.runner.data_loader, "_dataloader", self.runner.data_loader)

    def counts_epochs(self) -> bool:
        return not is_a(self.runner, "IterBasedRunner")

    def scales_loss(self) -> bool:
        return any(getattr(getattr(hook, "loss_scaler", None), "is_enabled", bool)() for hook in self.runner.hooks)

    def accumulates_gradients(self) -> bool:
        plain = ("OptimizerHook", "Fp16OptimizerHook")  # which clear the gradients before each backward
        return any(is_a(hook, "OptimizerHook") and type(hook).__name__ not in plain for hook in self.runner.hooks)

    def save_as(self, name: str) -> str:
        hook = self.checkpoint_hook
        folder = hook.out_dir if hook else self.work_dir
        self.runner.save_checkpoint(folder, filename_tmpl=name, create_symlink=not hook or hook.args["create_symlink"])
        return os.path.join(folder, name)


class MmengineRunnerView(_AnyRunner):
    def train_loader(self) -> DataLoader[Any]:
        return self.runner.train_dataloader

    def counts_epochs(self) -> bool:
        return is_a(self.runner.train_loop, "EpochBasedTrainLoop")

    def scales_loss(self) -> bool:
        return bool(getattr(getattr(self.runner.optim_wrapper, "loss_scaler", None), "is_enabled", bool)())

    def accumulates_gradients(self) -> bool:
        wrappers = getattr(self.runner.optim_wrapper, "optim_wrappers", None) or dict(only=self.runner.optim_wrapper)
        return any(getattr(wrapper, "_accumulative_counts", 1) > 1 for wrapper in wrappers.values())

    def save_as(self, name: str) -> str:
        hook = self.checkpoint_hook
        folder = hook.out_dir if hook else self.work_dir
        backend = {key: getattr(hook, key, None) for key in ("file_client_args", "backend_args")}
        self.runner.save_checkpoint(folder, name, meta=dict(epoch=self.epoch, iter=self.iteration + 1), **backend)
        return os.path.join(folder, name)


def view_of(runner: Any, training: bool = True) -> RunnerView:
    return (MmcvRunnerView if satisfied("mmcv<2") else MmengineRunnerView)(runner, training)


@contextlib.contextmanager
def reading_for_resume(runner: Any, adjust: Callable[[ConfigDict], None] = lambda _: None) -> Iterator[ConfigDict]:
    """Gives what the runner reads meanwhile. It gets that without the config's text, which it would run."""
    content: ConfigDict = {}

    def load_checkpoint(*args: Any, **kwargs: Any) -> ConfigDict:
        content.update(type(runner).load_checkpoint(runner, *args, **kwargs))
        content["meta"] = {key: value for key, value in content["meta"].items() if key != "config"}
        adjust(content)
        return content

    runner.load_checkpoint = load_checkpoint
    try:
        yield content
    finally:
        del runner.load_checkpoint


@wraps("runner-events", "mmcv.runner.base_runner:BaseRunner.call_hook", MMCV_1, _REASON)
@wraps("runner-events", "mmengine.runner.runner:Runner.call_hook", MMCV_2, _REASON)
def call_around(original: Original, runner: Any, fn_name: str, **kwargs: Any) -> None:
    run = current_run()

    def call_ours(method: str | None) -> None:
        if run is not None and method:
            view = view_of(runner, run.training)
            for hook in run.hooks:
                getattr(hook, method)(view)

    if run is not None and fn_name == "before_train_iter":
        run.batch = kwargs.get("data_batch", getattr(runner, "data_batch", None))
    call_ours(_BEFORE.get(fn_name))
    original(runner, fn_name, **kwargs)
    call_ours(_AFTER.get("before_train" if fn_name == "before_run" and satisfied("mmcv<2") else fn_name))
    if fn_name == "after_val_epoch" and satisfied("mmcv>=2"):
        _tell_scores(runner, kwargs.get("metrics") or {})


@wraps("runner-events", "mmcv.runner.hooks.evaluation:EvalHook.evaluate", MMCV_1, _REASON)
def evaluate_and_tell(original: Original, hook: Any, runner: Any, *args: Any, **kwargs: Any) -> Any:
    score = original(hook, runner, *args, **kwargs)
    _tell_scores(runner, runner.log_buffer.output)
    return score


def _tell_scores(runner: Any, scores: ConfigDict) -> None:
    run = current_run()
    for hook in run.hooks if run is not None and run.training else ():
        hook.evaluated(view_of(runner), scores)

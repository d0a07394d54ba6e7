"""mmengine's `Runner`."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, ContextManager

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mmcompat.data.loading.resampling import watched
from mmcompat.errors import UserError
from mmcompat.integrations.engine.engines import Mmengine, installed_engine, require_importable
from mmcompat.integrations.engine.mmengine.resuming import choose_start
from mmcompat.integrations.engine.mmengine.splits import plan
from mmcompat.integrations.mmcv.models import BUILT, build_checked
from mmcompat.interfaces import Config, Library, SplitPlan
from mmcompat.log import say_once
from mmcompat.patching import Original, arguments, wraps
from mmcompat.recipes.reading import adopt, refuse_version_1
from mmcompat.structure import unwrapped
from mmcompat.training.losses import Losses, guarded
from mmcompat.training.run import Run, current_run, prepare_loader
from mmcompat.training.same_job import require_same_job
from mmcompat.versions import MMCV_2

_RUNNER = "mmengine.runner.runner:Runner"
_SPLITS = {"train": ("train", "val"), "val": ("val",), "test": ("test",)}
_VALIDATED = "Validates every split that the run will use, before the first iteration."
_LOADERS = "Shares out the cores, switches mmcompat on in spawned workers, and lets no workers be persistent."
_LOSSES = "A loss that is not finite stops the job before the step, and a batch without instances does not break DDP."


def declare_runs(
    library_for: Callable[[Config], Library | None], around: Callable[[nn.Module], ContextManager[object]]
) -> None:
    """An engine knows no library, so it is told how to find a config's, and what a model runs within."""

    @wraps("same-job", f"{_RUNNER}.setup_env", MMCV_2, "Ranks that differ in their job stop at the start.")
    def compare_ranks(original: Original, runner: Any, env_cfg: Any) -> None:
        refuse_version_1(runner.cfg)
        adopt(runner.cfg)  # the tool may have changed it since it was read
        original(runner, env_cfg)
        library = library_for(runner.cfg)
        if library is not None:
            require_importable(library)
        require_same_job(runner.cfg, library.dialect if library else None)

    @wraps("validation", [f"{_RUNNER}.{method}" for method in _SPLITS], MMCV_2, _VALIDATED)
    def as_a_run(original: Original, runner: Any) -> Any:
        def plans() -> list[SplitPlan]:
            loaders = {name: getattr(runner, f"_{name}_dataloader") for name in _SPLITS[original.__name__]}
            return [
                plan(name, loader, getattr(runner, f"_{name}_evaluator", None))
                for name, loader in loaders.items()
                if loader is not None
            ]

        run = Run(runner.cfg, Mmengine(), library_for(runner.cfg), original.__name__ == "train")
        run.model = unwrapped(runner.model)
        with run.active():
            run.prepare(plans)
            if not runner._has_loaded:
                choose_start(run, runner)
            built = getattr(getattr(runner, f"_{original.__name__}_loop"), "dataloader", None)
            if built is not None:  # by a script that touched the loop before the run
                run.adopt_loader(built)
            with around(runner.model):
                return original(runner)


@wraps("model-build", f"{_RUNNER}.build_model", MMCV_2, BUILT)
def build_model(original: Original, runner: Any, model: Any) -> nn.Module:
    is_compiled = getattr(runner, "cfg", {}).get("compile")  # torch.compile does its own tuning
    return build_checked(lambda: original(runner, model), Mmengine().on_cpu(), not is_compiled)


@wraps("loaders", f"{_RUNNER}.build_dataloader", MMCV_2, _LOADERS)
def build_loader(original: Original, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if isinstance(call.arguments.get("dataloader"), dict):  # on 2.x its options are arguments
        call.arguments["dataloader"] = copy.copy(call.arguments["dataloader"])
    options = call.arguments["dataloader"] if isinstance(call.arguments.get("dataloader"), dict) else call.arguments
    if options.get("persistent_workers") and not options.get("num_workers", options.get("workers_per_gpu")):
        say_once("persistent_workers is left off, since the loader has no workers")
        options["persistent_workers"] = False
    # A base such as 'mmyolo::...' leaves its scope there, which would become an argument.
    if isinstance(options.get("collate_fn"), dict):
        options["collate_fn"] = {key: value for key, value in options["collate_fn"].items() if key != "_scope_"}
    loader = original(*call.args, **call.kwargs)
    prepare_loader(loader, installed_engine().on_cpu())
    return loader


@wraps("losses", "mmengine.model.base_model.base_model:BaseModel.parse_losses", MMCV_2, _LOSSES)
def parse_guarded(original: Original, model: nn.Module, losses: Losses) -> Any:
    run, parse = current_run(), functools.partial(original, model)
    return guarded(run, model, losses, parse) if run is not None and run.stepping else parse(losses)


@wraps(
    "rejections", "mmengine.dataset.base_dataset:Compose.__call__", MMCV_2, "Records which transform returned nothing."
)
def compose_watched(original: Original, compose: Any, data: Any) -> Any:
    observed = copy.copy(compose)
    observed.transforms = [functools.partial(watched, transform) for transform in compose.transforms]
    return original(observed, data)


@wraps(
    "train-loop-type",
    "mmengine.runner.runner:Runner.build_train_loop",
    MMCV_2,
    "The `solov2-light` configs set both `type` and `by_epoch`. Where the two agree, that is accepted.",
)
def accept_agreeing_loop(original: Original, runner: Any, loop: Any) -> Any:
    if isinstance(loop, dict) and "by_epoch" in loop and "type" in loop:
        loop = dict(loop)
        by_epoch = loop.pop("by_epoch")
        if ("EpochBasedTrainLoop" if by_epoch else "IterBasedTrainLoop") not in str(loop["type"]):
            raise UserError(
                f"train_cfg has by_epoch={by_epoch} and type={loop['type']!r}, but may have only one of them. "
                "Add _delete_=True to train_cfg to replace the base config's."
            )
    return original(runner, loop)


@wraps(
    "ddp-any-wrapper",
    "mmengine.runner.runner:Runner.wrap_model",
    MMCV_2,
    "A `model_wrapper_cfg` that names another DDP class gets no `device_ids` on the CPU.",
)
def wrap_without_device_ids(original: Original, runner: Any, model_wrapper_cfg: Any, model: Any) -> Any:
    from mmengine.registry import MODEL_WRAPPERS

    kind = MODEL_WRAPPERS.get(model_wrapper_cfg["type"]) if "type" in (model_wrapper_cfg or {}) else None
    if Mmengine().on_cpu() and kind is not None and issubclass(kind, DistributedDataParallel):
        model_wrapper_cfg = dict(model_wrapper_cfg, device_ids=None)
    return original(runner, model_wrapper_cfg, model)

"""mmengine's `Runner`."""

from __future__ import annotations

from typing import Any

from mmcompat.errors import UserError
from mmcompat.patching import wraps
from mmcompat.stacks import LINE_3


@wraps(
    "train-loop-type",
    "mmengine.runner.runner:Runner.build_train_loop",
    LINE_3,
    "The `solov2-light` configs set both `type` and `by_epoch`. Where the two agree, that is accepted.",
)
def accept_agreeing_loop(original: Any, runner: Any, loop: Any) -> Any:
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
    LINE_3,
    "A `model_wrapper_cfg` that names another DDP class gets no `device_ids` on the CPU.",
)
def wrap_without_device_ids(original: Any, runner: Any, model_wrapper_cfg: Any, model: Any) -> Any:
    from mmengine.registry import MODEL_WRAPPERS
    from torch.nn.parallel import DistributedDataParallel

    from mmcompat.stacks.mmdet3.api import on_cpu

    kind = MODEL_WRAPPERS.get(model_wrapper_cfg["type"]) if "type" in (model_wrapper_cfg or {}) else None
    if on_cpu() and kind is not None and issubclass(kind, DistributedDataParallel):
        model_wrapper_cfg = dict(model_wrapper_cfg, device_ids=None)
    return original(runner, model_wrapper_cfg, model)

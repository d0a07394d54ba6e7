"""Putting a checkpoint's weights into a model: matched, reported, and checked against the run."""

from __future__ import annotations

import logging
import os
from typing import Any, Sequence

from mmcompat import settings
from mmcompat.errors import UserError
from mmcompat.log import say
from mmcompat.patching import arguments, wraps
from mmcompat.recipes.editing import annotation_files, leaf_datasets
from mmcompat.stacks import BOTH_LINES, LINE_2, LINE_3, adapter
from mmcompat.stacks.common import checkpoints, run
from mmcompat.stacks.common.datasets import is_a

_MATCHED = "Keys are matched, each load says what it did, and a load that would mislead stops the job."
_PREFIX = "The default rule strips `module.` only. Its unescaped dot also mangled keys such as `modules.0`."
_WRAPPERS = ("DataParallel", "DistributedDataParallel", "BaseTTAModel")
_silent = logging.Logger("silent", logging.CRITICAL)


def unwrapped(model: Any) -> Any:
    return unwrapped(model.module) if any(is_a(model, name) for name in _WRAPPERS) else model


@wraps("load-weights", "mmcv.runner.checkpoint:load_state_dict", LINE_2, _MATCHED)
@wraps("load-weights", "mmengine.runner.checkpoint:load_state_dict", LINE_3, _MATCHED)
def load_matched(original: Any, module: Any, state_dict: Any, strict: bool = False, logger: Any = None) -> None:
    from mmcompat.checkpoints.load_report import load_into
    from mmcompat.checkpoints.matching import tensors_in

    origin, tensors = checkpoints.last_read, tensors_in(state_dict).values()
    is_from_a_file = origin and (not tensors or any(id(tensor) in origin.tensors for tensor in tensors))
    if origin is None or not is_from_a_file or strict:
        original(module, state_dict, strict, logger)
        return
    model = unwrapped(module)
    outcome = load_into(
        model,
        state_dict,
        lambda state: original(model, state, False, _silent),
        origin.name,
        settings.current().key_rules,
    )
    outcome.require_something()
    if run.current is not None and is_a(model, "BaseDetector") and not _is_a_teacher(run.current, origin.name):
        _check_against_run(run.current, model, outcome, origin.meta)
    say(str(outcome))


def _is_a_teacher(current: run.Run, name: str) -> bool:
    return bool(name == current.config.get("model", {}).get("teacher_ckpt"))


def _check_against_run(current: run.Run, model: Any, outcome: Any, meta: Any) -> None:
    from mmcompat.checkpoints.class_order import require_same_labels

    is_fine_tuning = current.training and outcome.source != current.resumed_from
    if not current.training:
        outcome.require_all_that_is_used(model)
    elif not is_fine_tuning and (outcome.missing or outcome.other_shape):
        raise UserError(f"Cannot resume another model. {outcome}\nTo start from its weights, use load_from.")
    if not current.classes or settings.current().checkpoint_classes == "config" or hasattr(model, "language_model"):
        return
    heads = [name for name, part in model.named_modules() if hasattr(part, "num_classes") and "head" in name]
    heads = [name for name in heads if "rpn_head" not in name and "semantic_head" not in name]
    if any(outcome.share(f"{name}.") == 1 for name in heads):
        require_same_labels(outcome.source, meta, current.classes, lambda: _training_file(current), is_fine_tuning)


def _training_file(current: run.Run) -> tuple[str, Sequence[str]] | None:
    """A test run has not read it. Where it is not on this machine, the tested file's order stands in."""
    from mmcompat.data.formats import coco

    if not current.training and current.file_and_names:
        leaves = leaf_datasets(adapter("recipe").dataset_of(current.config, "train") or [])
        for path in filter(os.path.isfile, (path for leaf in leaves[:1] for path in annotation_files(leaf)[:1])):
            try:
                return path, coco.category_names(path, by_id="Objects365" in str(leaves[0].get("type")))
            except UserError:
                break
    return current.file_and_names


@wraps("load-prefix", "mmcv.runner.base_runner:BaseRunner.load_checkpoint", LINE_2, _PREFIX)
@wraps("load-prefix", "mmengine.runner.runner:Runner.load_checkpoint", LINE_3, _PREFIX)
def escape_default_rule(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if call.arguments["revise_keys"] == [("^module.", "")]:
        call.arguments["revise_keys"] = [(r"^module\.", "")]
    return original(*call.args, **call.kwargs)


@wraps(
    "aws-partial-load",
    "mmcv.cnn.bricks.conv_ws:ConvAWS2d._load_from_state_dict",
    BOTH_LINES,
    "A load that has nothing for a ConvAWS layer no longer resets that layer's learnt scale and shift.",
)
def keep_untouched_layer(original: Any, layer: Any, state_dict: Any, prefix: str, *args: Any) -> None:
    before = {name: getattr(layer, name).clone() for name in ("weight_gamma", "weight_beta")}
    original(layer, state_dict, prefix, *args)
    if getattr(state_dict.get(f"{prefix}weight"), "shape", None) != layer.weight.shape:
        for name, value in before.items():
            getattr(layer, name).data.copy_(value)

"""From an exception to the part of the config that it comes from."""

from __future__ import annotations

import linecache
import re
import traceback
from types import FrameType
from typing import Any, Iterator

from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict
from mmcompat.recipes.editing import dicts_by_key
from mmcompat.versions import installed

_LONGEST_MESSAGE = 330
# Code that no `type` names, and the keys that may configure it.
_CONFIGURED_BY = {
    r"Dataset\.(evaluate|format_results)|EvalHook": ("evaluation",),
    r"LrUpdaterHook|register_lr_hook": ("lr_config",),
    r"OptimizerHook": ("optimizer_config",),
    r"CheckpointHook": ("checkpoint_config",),
    r"TrainLoop|build_train_loop": ("train_cfg",),
    r"build_runner": ("runner",),
    r"Optim\w*Constructor|build_optim|OptimWrapper": ("optimizer", "optim_wrapper"),
    r"build_param_scheduler": ("param_scheduler",),
    r"build_dataloader": ("data", "train_dataloader"),
    r"Checkpoint(Loader)?\.load|\.load_checkpoint": ("load_from",),
}
# What upstream's message or its line shows, and what that means.
_HINTS = {
    r"mix_results": "A transform that mixes images needs dict(type='MultiImageMixDataset', dataset=..., pipeline=...).",
    r"key_indicator": "`save_best` has to name a metric that the evaluation gives, or be 'auto'.",
    r"expected input\S* .*to have \d+ channels|shapes cannot be multiplied": "in_channels has to fit the part before.",
    r"aug_test": "This model has no test-time augmentation: set flip=False, and give one img_scale.",
    r"scale_factor": "Evaluation needs a Resize, and 'scale_factor' among the keys that are packed.",
    r"Sizes of tensors must match|size of tensor a .* must match": "Pad images, if sides must be multiples.",
    r"more than 1 value per channel": "BatchNorm cannot train on one value: use a larger batch, or larger images.",
    r"segm is not in results|KeyError: 'segm'": "The metric 'segm' needs a model that predicts masks.",
    r"update_skip_type_keys": "That hook needs the training set to be a MultiImageMixDataset.",
    r"'gt_\w+'|\bgt_(masks|bboxes|labels|sem)": "The pipeline has to load and pack all that the model trains on.",
}


def explain(error: BaseException, config: ConfigDict) -> tuple[str | None, str]:
    """The config's key, where one is found, and upstream's own message with its line."""
    chain = list(_chain(error))
    frames = [place for each in chain for place in traceback.walk_tb(each.__traceback__)]
    theirs = [
        (frame, line)
        for frame, line in frames
        if not _is_in(frame, "torch", "numpy", "mmcompat", "contextlib", "importlib")
    ]
    frame, number = (theirs or frames)[-1]
    line = linecache.getline(frame.f_code.co_filename, number).strip()
    told = str(error).partition("Raised at")[0] if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    message = " ".join(told.split())[:_LONGEST_MESSAGE]
    where = "" if isinstance(chain[-1], UserError) else f" (at `{line[:110]}`)."
    evidence = f"{message} {line} {' '.join(each.f_code.co_name for each, _ in theirs[-3:])}"
    hints = [hint for sign, hint in _HINTS.items() if re.search(sign, evidence)][:1]
    if any("Albu" in _name(each) for each, _ in frames) and installed("albumentations"):
        hints = [f"mmdet's Albu needs albumentations 1.3.1 or older, and this is {installed('albumentations')}."]
    return _key_of([each for each, _ in frames], config, evidence), " ".join([message + where, *hints])


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Outermost first. Registries raise an error again as a new one."""
    while error is not None:
        yield error
        error = error.__cause__ or (error.__context__ if type(error.__context__) is type(error) else None)


def _is_in(frame: FrameType, *packages: str) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in packages


def _name(frame: FrameType) -> str:
    return f"{type(frame.f_locals['self']).__name__ if 'self' in frame.f_locals else ''}.{frame.f_code.co_name}"


def _key_of(frames: list[FrameType], config: ConfigDict, evidence: str) -> str | None:
    nodes = list(dicts_by_key(config))
    for frame in reversed(frames):
        for pattern, keys in _CONFIGURED_BY.items():
            if re.search(pattern, _name(frame)) and (found := [(key, config[key]) for key in keys if config.get(key)]):
                return _with_option(*found[0], evidence)
        built: Any = frame.f_locals.get("cfg") if frame.f_code.co_name.startswith("build_") else None
        kind = built.get("type") if isinstance(built, dict) else _name(frame).partition(".")[0]
        alike = [
            (key, node)
            for key, node in nodes
            if kind and str(node.get("type")).rpartition(".")[2] == str(kind).rpartition(".")[2]
        ]
        if alike and not _is_in(frame, "torch"):
            return _with_option(*next((each for each in alike if each[1] == built), alike[0]), evidence)
    return None


def _with_option(key: str, node: Any, evidence: str) -> str:
    named = (
        [name for name in node if re.search(rf"\b{re.escape(str(name))}\b", evidence)] if isinstance(node, dict) else []
    )
    return next((f"{key}.{name}" for name in named if name != "type"), key)

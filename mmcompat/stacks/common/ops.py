"""Routing mmcv's ops to ours: always on the CPU, and on other devices where mmcv has no compiled ones."""

from __future__ import annotations

import functools
import importlib
import logging
from typing import Any, Callable

from mmcompat.errors import UserError
from mmcompat.log import say_once
from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import BOTH_LINES
from mmcompat.versions import mmcv_is_compiled

# mmcv's module and function, and our module that has a function of the same name.
_FUNCTIONS = (
    ("roi_align", "roi_align", "roi_align"),
    ("deform_conv", "deform_conv2d", "deform_conv"),
    ("modulated_deform_conv", "modulated_deform_conv2d", "deform_conv"),
    ("focal_loss", "sigmoid_focal_loss", "focal_loss"),
    ("roi_pool", "roi_pool", "roi_pool"),
    ("deform_roi_pool", "deform_roi_pool", "roi_pool"),
    ("carafe", "carafe", "carafe"),
    ("carafe", "carafe_naive", "carafe"),
    ("masked_conv", "masked_conv2d", "masked_conv"),
)
_IN_PLAIN_TORCH = "Runs in plain torch on the CPU, and on a GPU when mmcv has no compiled ops."


class _NoExtension:
    """Lets `mmcv.ops` import without `mmcv._ext`."""

    def get_compiler_version(self) -> str:
        return "n/a"

    get_compiling_cuda_version = get_compiler_version

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: Any, **kwargs: Any) -> None:
            raise UserError(f"The op {name} needs mmcv's compiled ops, which are not installed.")

        return missing


@functools.lru_cache(maxsize=None)
def has_compiled_ops() -> bool:
    if not mmcv_is_compiled():
        return False
    try:
        importlib.import_module("mmcv._ext")
    except ImportError as error:
        say_once(f"mmcv's compiled ops do not load with this torch ({error}); using plain torch.", logging.WARNING)
        return False
    return True


@wraps("ops-import", "mmcv.utils.ext_loader:load_ext", BOTH_LINES, "`mmcv.ops` imports without compiled ops.")
def load_extension(original: Any, name: str, funcs: Any) -> Any:
    return original(name, funcs) if name != "_ext" or has_compiled_ops() else _NoExtension()


def _route(module: str, function: str, compiled: Any) -> Callable[..., Any]:
    def routed(*args: Any, **kwargs: Any) -> Any:
        import torch

        tensor = args[0] if args else kwargs["input" if "input" in kwargs else "features"]
        if has_compiled_ops() and (tensor.device.type != "cpu" or torch.onnx.is_in_onnx_export()):
            return compiled(*args, **kwargs)
        return getattr(importlib.import_module(f"mmcompat.ops.{module}"), function)(*args, **kwargs)

    return routed


for _theirs, _function, _ours in _FUNCTIONS:
    replaces(f"op-{_theirs.replace('_', '-')}", f"mmcv.ops.{_theirs}:{_function}", BOTH_LINES, _IN_PLAIN_TORCH)(
        functools.partial(_route, _ours, _function)
    )


@replaces("op-nms", "mmcv.ops.nms:ext_module", BOTH_LINES, _IN_PLAIN_TORCH, local=True)
def route_nms(extension: Any) -> Overlay:
    routes = dict(nms=_route("nms", "nms", extension.nms))
    if not has_compiled_ops():  # these two are loops on the CPU, where the compiled ones are faster
        routes.update(softnms=_route("nms", "soft_nms", None), nms_match=_route("nms", "nms_match", None))
    return Overlay(extension, **routes)


@replaces(
    "op-deformable-attention",
    "mmcv.ops.multi_scale_deform_attn:MultiScaleDeformableAttnFunction",
    BOTH_LINES,
    "A GPU without compiled ops uses the plain version that mmcv has for the CPU.",
    local=True,
)
def route_attention(function: Any) -> Any:
    def apply(value: Any, shapes: Any, level_starts: Any, locations: Any, weights: Any, im2col_step: int) -> Any:
        from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

        if has_compiled_ops() and value.device.type != "cpu":
            return function.apply(value, shapes, level_starts, locations, weights, im2col_step)
        return multi_scale_deformable_attn_pytorch(value, shapes, locations.to(value), weights.to(value))

    return Overlay(function, apply=apply)

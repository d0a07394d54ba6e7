"""Routing mmcv's ops to ours: always on the CPU, and on other devices where mmcv has no compiled ones."""

from __future__ import annotations

import functools
import inspect
import logging
from typing import Any, Callable, Sequence

import torch

from mmcompat.errors import UserError
from mmcompat.log import say_once
from mmcompat.ops import (
    carafe,
    deform_conv,
    focal_loss,
    growing,
    masked_conv,
    nms,
    polygons,
    portable,
    psa_mask,
    roi_align,
    roi_pool,
    rotated_boxes,
    rotated_features,
)
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.versions import ANY_VERSION, mmcv_is_compiled, package_folder

# Ours, by the module of mmcv that has a function of the same name.
_FUNCTIONS: dict[str, Sequence[Callable[..., Any]]] = {
    "roi_align": [roi_align.roi_align],
    "deform_conv": [deform_conv.deform_conv2d],
    "modulated_deform_conv": [deform_conv.modulated_deform_conv2d],
    "focal_loss": [focal_loss.sigmoid_focal_loss],
    "roi_pool": [roi_pool.roi_pool],
    "deform_roi_pool": [roi_pool.deform_roi_pool],
    "carafe": [carafe.carafe, carafe.carafe_naive],
    "masked_conv": [masked_conv.masked_conv2d],
    "psa_mask": [psa_mask.psa_mask],
}
_ROTATED: dict[str, Sequence[Callable[..., Any]]] = {
    "box_iou_rotated": [rotated_boxes.box_iou_rotated],
    "diff_iou_rotated": [rotated_boxes.diff_iou_rotated_2d],
    "roi_align_rotated": [rotated_features.roi_align_rotated],
    "riroi_align_rotated": [rotated_features.riroi_align_rotated],
    "rotated_feature_align": [rotated_features.rotated_feature_align],
    "active_rotated_filter": [rotated_features.active_rotated_filter],
    "convex_iou": [polygons.convex_iou, polygons.convex_giou],
    "min_area_polygons": [polygons.min_area_polygons],
    "points_in_polygons": [polygons.points_in_polygons],
    "chamfer_distance": [polygons.chamfer_distance],
}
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
        import mmcv._ext  # noqa: F401
    except ImportError as error:
        say_once(f"mmcv's compiled ops do not load with this torch ({error}); using plain torch.", logging.WARNING)
        return False
    return True


def has_compiled_ops_for(device: str) -> bool:
    """mmcv may have been compiled on a machine without CUDA."""
    if device == "cpu" or not has_compiled_ops():
        return False
    from mmcv import _ext

    return device != "cuda" or _ext.get_compiling_cuda_version() != "not available"


@wraps("ops-import", "mmcv.utils.ext_loader:load_ext", ANY_VERSION, "`mmcv.ops` imports without compiled ops.")
def load_extension(original: Original, name: str, funcs: Any) -> Any:
    return original(name, funcs) if name != "_ext" or has_compiled_ops() else _NoExtension()


@wraps(
    "ops-exist",
    ["mmcv.utils.ext_loader:check_ops_exist", "mmengine.utils.dl_utils.misc:mmcv_full_available"],
    ANY_VERSION,
    "`dcn_offset_lr_mult` applies without compiled ops. Upstream looks for those by a call that Python 3.14 removed.",
)
def ops_exist(original: Original) -> bool:
    return package_folder("mmcv") is not None


def _route(ours: Callable[..., Any], compiled: Original) -> Callable[..., Any]:
    def routed(*args: Any, **kwargs: Any) -> Any:
        if portable.is_exporting.get():
            return portable.version_of(ours.__name__)(*args, **kwargs)
        tensor = args[0] if args else next(filter(torch.is_tensor, kwargs.values()))
        is_theirs = has_compiled_ops_for(tensor.device.type) or (has_compiled_ops() and torch.onnx.is_in_onnx_export())
        return (compiled if is_theirs else ours)(*args, **kwargs)

    return functools.wraps(compiled)(routed) if inspect.isfunction(compiled) else routed


for _module, _functions in {**_FUNCTIONS, **_ROTATED}.items():
    for _ours in _functions:
        _name = "op-rotated" if _module in _ROTATED else f"op-{_module.replace('_', '-')}"
        _target = f"mmcv.ops.{_module}:{_ours.__name__}"
        replaces(_name, _target, ANY_VERSION, _IN_PLAIN_TORCH)(functools.partial(_route, _ours))


def _route_layer(ours: Callable[..., Any], function: Any) -> Overlay:
    """These layers pass their module's function by."""
    return Overlay(function, apply=_route(ours, function.apply))


for _ours, _name in ((rotated_features.roi_align_rotated, "RoI"), (rotated_features.riroi_align_rotated, "RiRoI")):
    _target = f"mmcv.ops.{_ours.__name__}:{_name}AlignRotatedFunction"
    replaces("op-rotated", _target, ANY_VERSION, local=True)(functools.partial(_route_layer, _ours))


@replaces(
    "op-text-kernels",
    ["mmcv.ops.pixel_group:ext_module", "mmcv.ops.contour_expand:ext_module"],
    ANY_VERSION,
    "Run in numpy when mmcv has no compiled ops.",
    local=True,
)
def route_growing(extension: Any) -> Any:
    ours = dict(pixel_group=growing.pixel_group, contour_expand=growing.contour_expand)
    return Overlay(extension, **{} if has_compiled_ops() else ours)


@replaces("op-nms", "mmcv.ops.nms:ext_module", ANY_VERSION, _IN_PLAIN_TORCH, local=True)
def route_nms(extension: Any) -> Overlay:
    def nms_rotated(boxes: Any, scores: Any, order: Any, *others: Any) -> Any:
        return rotated_boxes.nms_rotated(boxes, order, iou_threshold=others[-2])  # mmcv's kernels ignore labels too

    routes = dict(nms=_route(nms.nms, extension.nms), nms_rotated=_route(nms_rotated, extension.nms_rotated))
    if not has_compiled_ops():  # these two are loops on the CPU, where the compiled ones are faster
        routes.update(softnms=nms.soft_nms, nms_match=nms.nms_match)
    return Overlay(extension, **routes)


@replaces(
    "op-deformable-attention",
    "mmcv.ops.multi_scale_deform_attn:MultiScaleDeformableAttnFunction",
    ANY_VERSION,
    "A GPU without compiled ops uses the plain version that mmcv has for the CPU.",
    local=True,
)
def route_attention(function: Any) -> Any:
    def apply(value: Any, shapes: Any, level_starts: Any, locations: Any, weights: Any, im2col_step: int) -> Any:
        from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

        if has_compiled_ops_for(value.device.type):
            return function.apply(value, shapes, level_starts, locations, weights, im2col_step)
        return multi_scale_deformable_attn_pytorch(value, shapes, locations.to(value), weights.to(value))

    return Overlay(function, apply=apply)

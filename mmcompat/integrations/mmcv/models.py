"""What a model gets as it is built, and the way from its layers into tuning."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor, nn

from mmcompat import settings
from mmcompat.distributed.sync_bn import convert_for_cpu
from mmcompat.errors import UserError
from mmcompat.integrations.mmcv.ops import has_compiled_ops, has_compiled_ops_for
from mmcompat.ops.deform_attention import deformable_attention
from mmcompat.patching import Original, wraps
from mmcompat.recipes.mistakes import config_mistakes
from mmcompat.tuning import autocast, kernels, regions
from mmcompat.tuning.machine import uses_bf16
from mmcompat.versions import ANY_VERSION, MMCV_1, MMCV_2

BUILT = "Names an unknown type, or an op that cannot run here. Tunes a model that is built for the CPU."
_TUNED = "On the CPU, a built model's convolutions and linear layers take faster ways to the same result."
_ONE_OP = "In a tuned model, ConvAWS standardises in one op."
# mmcv's modules whose layers run anywhere, and those with a CPU kernel when mmcv is compiled.
_PLAIN = {
    *("carafe", "cc_attention", "corner_pool", "deform_conv", "deform_roi_pool", "deprecated_wrappers", "focal_loss"),
    *("fused_bias_leakyrelu", "masked_conv", "merge_cells", "modulated_deform_conv", "multi_scale_deform_attn"),
    *("point_sample", "psa_mask", "riroi_align_rotated", "roi_align", "roi_align_rotated", "roi_pool", "saconv"),
    "sync_bn",
}
_CPU_KERNELS = {"bezier_align", "sparse_conv", "sparse_modules", "sparse_pool", "voxelize"}


def build_checked(build: Callable[[], nn.Module], on_cpu: bool, may_tune: bool = True) -> nn.Module:
    with config_mistakes():
        model = build()
    require_ops(model, on_cpu)
    if on_cpu:
        convert_for_cpu(model)
    if may_tune:
        tune(model, on_cpu)
    return model


def tune(model: nn.Module, on_cpu: bool) -> None:
    bf16 = uses_bf16(on_cpu)
    if on_cpu and settings.current().tuning:
        regions.tune(model, bf16)
    elif bf16:
        autocast.mark(model)


def require_ops(model: nn.Module, on_cpu: bool) -> None:
    """Those that it would fail on later. No config that mmdet ships has one."""
    homes = {base.__module__ for kind in {type(layer) for layer in model.modules()} for base in kind.__mro__}
    used = {home.rpartition(".")[2] for home in homes if home.startswith("mmcv.ops.")}
    missing = used - _PLAIN
    if has_compiled_ops():
        missing = set() if not on_cpu and has_compiled_ops_for("cuda") else missing - _CPU_KERNELS
    if missing:
        needs = [f"{op} needs {'' if op in _CPU_KERNELS else 'a GPU and '}compiled mmcv" for op in sorted(missing)]
        raise UserError(f"This model uses ops that cannot run here: {'; '.join(needs)}.")


@wraps("tuning", "mmcv.runner.base_module:BaseModule.__call__", MMCV_1, _TUNED)
@wraps("tuning", "mmengine.model.base_module:BaseModule.__call__", MMCV_2, _TUNED)
@wraps("tuning", "mmcv.cnn.bricks.conv_module:ConvModule.__call__", ANY_VERSION, _TUNED)
def call_tuned(original: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    call = autocast.call if autocast.is_marked(module) else regions.call
    return call(module, functools.partial(original, module), args, kwargs)


@wraps(
    "aws-standardise",
    "mmcv.cnn.bricks.conv_ws:ConvAWS2d._get_weight",
    ANY_VERSION,
    _ONE_OP,
)
def standardise_in_one_op(original: Original, layer: Any, weight: Tensor) -> Tensor:
    if not regions.is_active() or weight[0].numel() == 1:
        return original(layer, weight)
    return kernels.standardised(weight, layer.weight_gamma, layer.weight_beta)


@wraps("swish", "mmcv.cnn.bricks.swish:Swish.forward", ANY_VERSION, "In a tuned model, Swish is one op.")
def swish_in_one_op(original: Original, layer: Any, x: Tensor) -> Tensor:
    return nn.functional.silu(x) if regions.is_active() else original(layer, x)


@wraps(
    "attention-by-rows",
    "mmcv.ops.multi_scale_deform_attn:multi_scale_deformable_attn_pytorch",
    ANY_VERSION,
    "In a tuned model's inference, deformable attention is one weighted sum of rows.",
)
def attend_by_rows(original: Original, *args: Any, **kwargs: Any) -> Tensor:
    is_ours = regions.is_active() and not (torch.is_grad_enabled() or kwargs) and args[2].numel() > 0
    if is_ours and isinstance(args[1], Tensor) and {args[place].dtype for place in (0, 2, 3)} == {torch.float32}:
        return deformable_attention(*args)
    return original(*args, **kwargs)

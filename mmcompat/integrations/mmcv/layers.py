"""Faults of mmcv's layers."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from mmcompat.distributed.sync_bn import sync_batch_norm
from mmcompat.integrations.mmcv.ops import has_compiled_ops_for
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.versions import ANY_VERSION

_MM_SYNC_BN = "MMSyncBN runs on the CPU, without compiled ops, and in one process."


@replaces("sync-bn", "mmcv.ops.sync_bn:SyncBatchNormFunction", ANY_VERSION, _MM_SYNC_BN, local=True)
def synchronise_anywhere(function: Any) -> Overlay:
    def apply(input: Tensor, *args: Any) -> Any:
        if has_compiled_ops_for(input.device.type):
            return function.apply(input, *args)
        return sync_batch_norm(input, *args[:7])

    return Overlay(function, apply=apply)


@replaces("sync-bn", "mmcv.ops.sync_bn:dist", ANY_VERSION, _MM_SYNC_BN, local=True)
def build_without_a_group(dist: Any) -> Overlay:
    return Overlay(dist, get_world_size=lambda group=None: dist.get_world_size(group) if dist.is_initialized() else 1)


@wraps(
    "aws-partial-load",
    "mmcv.cnn.bricks.conv_ws:ConvAWS2d._load_from_state_dict",
    ANY_VERSION,
    "A load that has nothing for a ConvAWS layer no longer resets that layer's learnt scale and shift.",
)
def keep_untouched_layer(original: Original, layer: Any, state_dict: Any, prefix: str, *args: Any) -> None:
    before = {name: getattr(layer, name).clone() for name in ("weight_gamma", "weight_beta")}
    original(layer, state_dict, prefix, *args)
    if getattr(state_dict.get(f"{prefix}weight"), "shape", None) != layer.weight.shape:
        for name, value in before.items():
            getattr(layer, name).data.copy_(value)


@wraps(
    "zero-epsilon",
    "mmcv.cnn.bricks.norm:build_norm_layer",
    ["torch>=2.10,<2.14"],
    "NAS-FCOS's BatchNorm has `eps=0`, which these versions refuse. It gets one that is too small to change a sum.",
)
def build_with_some_epsilon(original: Original, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    return original(dict(cfg, eps=1e-30) if isinstance(cfg, dict) and cfg.get("eps") == 0 else cfg, *args, **kwargs)

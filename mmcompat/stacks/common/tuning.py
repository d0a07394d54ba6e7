"""The way from upstream's modules into tuning."""

from __future__ import annotations

import functools
import logging
from typing import Any

from mmcompat import settings
from mmcompat.log import say_once
from mmcompat.patching import Overlay, arguments, wraps
from mmcompat.stacks import BOTH_LINES, LINE_2, LINE_3
from mmcompat.tuning.machine import bf16_obstacle

_TUNED = "On the CPU, a built model's convolutions and linear layers take faster ways to the same result."
_ONE_OP = "In a tuned model, ConvAWS standardises in one op."


def tune(model: Any) -> None:
    from mmcompat.tuning import regions

    bf16 = _uses_bf16()
    if settings.current().tuning:
        regions.tune(model, bf16)


def _uses_bf16() -> bool:
    if settings.current().precision != "bf16":
        return False
    obstacle = bf16_obstacle() or (None if settings.current().tuning else "tuning is off")
    if obstacle:
        say_once(f"mixed precision: staying in float32, not bfloat16, because {obstacle}", logging.WARNING)
    else:
        say_once("mixed precision: bfloat16 in convolutions and linear layers; losses and boxes stay in float32")
    return obstacle is None


@wraps("tuning", "mmcv.runner.base_module:BaseModule.__call__", LINE_2, _TUNED)
@wraps("tuning", "mmengine.model.base_module:BaseModule.__call__", LINE_3, _TUNED)
@wraps("tuning", "mmcv.cnn.bricks.conv_module:ConvModule.__call__", BOTH_LINES, _TUNED)
def call_tuned(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.tuning import regions

    return regions.call(module, functools.partial(original, module), args, kwargs)


@wraps(
    "aws-standardise",
    "mmcv.cnn.bricks.conv_ws:ConvAWS2d._get_weight",
    BOTH_LINES,
    _ONE_OP,
)
def standardise_in_one_op(original: Any, layer: Any, weight: Any) -> Any:
    from mmcompat.tuning import kernels, regions

    if not regions.is_active() or weight[0].numel() == 1:
        return original(layer, weight)
    return kernels.standardised(weight, layer.weight_gamma, layer.weight_beta)


class _SplitByImage(Overlay):
    """A batch of maps in which `[[image]]` is a view."""

    def __getitem__(self, images: list[int]) -> Any:
        (image,) = images
        return self.parts[image]


_SOLOV2_HEAD = "mmdet.models.dense_heads.solov2_head:SOLOV2Head"
_NO_COPIES = "On the CPU, the loss no longer copies an image's mask features, and a batch's gradient, at every level."


@wraps("solov2-loss", f"{_SOLOV2_HEAD}.loss", LINE_2, _NO_COPIES)
@wraps("solov2-loss", f"{_SOLOV2_HEAD}.loss_by_feat", LINE_3, _NO_COPIES)
def split_features_once(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    features = call.arguments["mask_feats"]
    if features.device.type == "cpu" and "mmcompat_tuning" in vars(args[0]):
        call.arguments["mask_feats"] = _SplitByImage(features, parts=features.split(1))
    return original(*call.args, **call.kwargs)

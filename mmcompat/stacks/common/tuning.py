"""Which of upstream's modules get which tuned forward."""

from __future__ import annotations

import logging
from typing import Any, Iterator

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmcompat import settings
from mmcompat.log import say_once
from mmcompat.tuning import layers
from mmcompat.tuning.machine import bf16_obstacle

# Upstream's classes that never call `.view` on a feature map and never hand one to a compiled op on the CPU.
_ANY_LAYOUT = {
    *(
        "ConvModule",
        "Conv2d",
        "ConvTranspose2d",
        "Linear",
        "ConvAWS2d",
        "SAConv2d",
        "Scale",
        "Sequential",
        "ModuleList",
    ),
    *("SyncBatchNorm", "CpuSyncBatchNorm", "DeformConv2dPack", "ModulatedDeformConv2dPack", "RoIAlign"),
    *(
        "ResNet",
        "ResNetV1d",
        "ResNeXt",
        "DetectoRS_ResNet",
        "DetectoRS_ResNeXt",
        "ResLayer",
        "Bottleneck",
        "BasicBlock",
    ),
    *("FPN", "RFP", "ASPP", "DetDataPreprocessor"),
    *("RPNHead", "RetinaHead", "FCOSHead", "ATSSHead", "SOLOV2Head", "MaskFeatModule"),
    *("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead", "SingleRoIExtractor"),
    *("Shared2FCBBoxHead", "Shared4Conv1FCBBoxHead", "FCNMaskHead", "HTCMaskHead", "FusedSemanticHead"),
    *("FasterRCNN", "MaskRCNN", "CascadeRCNN", "HybridTaskCascade", "RetinaNet", "FCOS", "ATSS", "SOLOv2"),
}
_UPSTREAM = ("mmcv.", "mmengine.", "mmdet.", "mmcompat.")
_TORCHS_OWN = ("Conv", "Linear", "BatchNorm", "GroupNorm", "ReLU", "Pool", "Upsample", "Identity", "Dropout", "Loss")


def tune(model: nn.Module) -> None:
    bf16 = _uses_bf16()
    if not settings.current().tuning:
        return
    for layer in model.modules():
        if _is_upstream(layer, "ConvAWS2d", "SAConv2d"):
            vars(layer)["_get_weight"] = layers.Standardisation(layer)
        if type(layer) is nn.Conv2d or _is_upstream(layer, "Conv2d", "ConvAWS2d"):
            if layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                _set_forward(layer, layers.Convolution(layer, bf16))
        elif type(layer) is nn.Linear or _is_upstream(layer, "Linear"):
            _set_forward(layer, layers.Linear(layer, bf16))
    for parent in model.modules():
        for convolution, norm in _convolutions_before_norms(parent):
            forward = vars(convolution).get("forward")
            if isinstance(forward, layers.Convolution) and isinstance(getattr(parent, norm), _BatchNorm):
                forward.norm = (parent, norm)
                _set_forward(getattr(parent, norm), layers.Norm(getattr(parent, norm)))
    _mark_layouts(model)
    _open_regions(model)
    for part in (getattr(model, "backbone", None), getattr(model, "neck", None)) if bf16 else ():
        if part is not None and hasattr(part, "mmcompat_takes_any_layout") and _can_stay_low(part):
            vars(part)["forward"] = layers.Region(part, keeps_bf16=True)


def _uses_bf16() -> bool:
    if settings.current().precision != "bf16":
        return False
    obstacle = bf16_obstacle() or (None if settings.current().tuning else "tuning is off")
    if obstacle:
        say_once(f"mixed precision: staying in float32, not bfloat16, because {obstacle}", logging.WARNING)
    else:
        say_once("mixed precision: bfloat16 in convolutions and linear layers; losses and boxes stay in float32")
    return obstacle is None


def _set_forward(layer: nn.Module, forward: layers.TunedForward) -> None:
    vars(layer).setdefault("forward", forward)


def _is_upstream(module: nn.Module, *names: str) -> bool:
    return type(module).__module__.startswith(_UPSTREAM) and type(module).__name__ in names


def _convolutions_before_norms(parent: Any) -> Iterator[tuple[nn.Module, str]]:
    if _is_upstream(parent, "ConvModule"):
        if parent.with_norm and parent.order[:2] == ("conv", "norm"):
            yield parent.conv, parent.norm_name
    elif type(parent) is nn.Sequential:
        children = list(parent._modules.items())
        yield from ((first, name) for (_, first), (name, _) in zip(children, children[1:]))
    elif _is_upstream(parent, *_ANY_LAYOUT) and not getattr(parent, "with_plugins", False):  # ResNets and their blocks
        for number in "123":
            if hasattr(parent, f"conv{number}") and hasattr(parent, f"norm{number}_name"):
                yield getattr(parent, f"conv{number}"), getattr(parent, f"norm{number}_name")


def _mark_layouts(module: nn.Module) -> bool:
    """Marks each module that takes any layout, as all its parts do."""
    home, name = type(module).__module__, type(module).__name__
    is_known = (
        _is_upstream(module, *_ANY_LAYOUT)
        or home.startswith("mmdet.models.losses.")
        or (home.startswith("torch.nn.") and (name in _ANY_LAYOUT or any(word in name for word in _TORCHS_OWN)))
    )
    # Activation checkpointing repeats a block's forward after its region has ended.
    is_safe = all([*map(_mark_layouts, module.children()), is_known, not getattr(module, "with_cp", False)])
    if is_safe:
        vars(module)["mmcompat_takes_any_layout"] = True
    return is_safe


def _open_regions(module: nn.Module) -> None:
    """At the outermost safe modules that have a forward."""
    has_no_forward = isinstance(module, nn.ModuleList) or type(module).__name__.endswith("RoIHead")
    if hasattr(module, "mmcompat_takes_any_layout") and not has_no_forward and next(module.children(), None):
        _set_forward(module, layers.Region(module))
    else:
        for child in module.children():
            _open_regions(child)


def _can_stay_low(part: nn.Module) -> bool:
    """Whether every layer with weights takes bfloat16. SAC without deformation convolves by itself."""
    return not any(
        isinstance(layer, (nn.Linear, nn.modules.conv._ConvNd))
        and not isinstance(vars(layer).get("forward"), layers.Convolution)
        and not getattr(layer, "use_deform", False)
        for layer in part.modules()
    )

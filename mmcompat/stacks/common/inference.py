"""Using a trained model in a script."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import arguments, replaces, wraps
from mmcompat.stacks import BOTH_LINES, adapter

_INFERENCE = "mmdet.apis.inference"


@wraps(
    "inference-device",
    f"{_INFERENCE}:init_detector",
    BOTH_LINES,
    "The default device is the CPU where there is no GPU.",
)
def init_on_any_device(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if call.arguments["device"] == "cuda:0" and adapter("api").on_cpu():
        call.arguments["device"] = "cpu"
    return original(*call.args, **call.kwargs)


@replaces(
    "inference-roi-pool", f"{_INFERENCE}:RoIPool", BOTH_LINES, "RoIPool is no longer refused on the CPU.", local=True
)
def refuse_no_layer(layer_class: Any) -> tuple[()]:
    return ()  # nothing is an instance of it

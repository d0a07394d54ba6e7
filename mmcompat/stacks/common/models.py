"""Checking and tuning a model as it is built."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter
from mmcompat.stacks.common.missing_ops import require_ops
from mmcompat.stacks.common.mistakes import config_mistakes
from mmcompat.stacks.common.tuning import tune

_CHECKED = "Names an unknown type, or an op that cannot run here. Tunes a model that is built for the CPU."


@wraps("model-build", "mmdet.models.builder:build_detector", LINE_2, _CHECKED)
@wraps("model-build", "mmengine.runner.runner:Runner.build_model", LINE_3, _CHECKED)
def build_checked(original: Any, *args: Any, **kwargs: Any) -> Any:
    from mmcompat.distributed.sync_bn import convert_for_cpu

    with config_mistakes():
        model = original(*args, **kwargs)
    on_cpu = adapter("api").on_cpu()
    require_ops(model, on_cpu)
    if on_cpu:
        convert_for_cpu(model)
        if not getattr(args[0] if args else None, "cfg", {}).get("compile"):  # torch.compile does its own tuning
            tune(model)
    return model

"""Using a model in a script, and the steps from its outputs to its detections."""

from __future__ import annotations

from typing import Any

from torch import nn

from mmcompat import settings
from mmcompat.integrations.library.cuda import default_to_cpu
from mmcompat.integrations.mmcv.models import tune
from mmcompat.ops.selection import threshold_of_best
from mmcompat.patching import Original, replaces, wraps
from mmcompat.tuning import regions
from mmcompat.tuning.machine import keep_freed_memory
from mmcompat.versions import ANY_VERSION, MMCV_1, MMCV_2

_INFERENCE = "mmdet.apis.inference"
_TUNED = "A model that a script builds for the CPU is tuned."
_BEST = "In a tuned model, only the scores that can be among the best are sorted."


wraps(
    "inference-device",
    f"{_INFERENCE}:init_detector",
    ANY_VERSION,
    "The default device is the CPU where there is no GPU.",
)(default_to_cpu)


@replaces(
    "inference-roi-pool", f"{_INFERENCE}:RoIPool", ANY_VERSION, "RoIPool is no longer refused on the CPU.", local=True
)
def refuse_no_layer(layer_class: Any) -> tuple[()]:
    return ()  # nothing is an instance of it


@wraps("inference-tuning", f"{_INFERENCE}:init_detector", ANY_VERSION, _TUNED)
@wraps("inference-tuning", "mmdet.apis.det_inferencer:DetInferencer._init_model", MMCV_2, _TUNED)
def init_tuned(original: Original, *args: Any, **kwargs: Any) -> nn.Module:
    model = original(*args, **kwargs)
    on_cpu = all(parameter.device.type == "cpu" for parameter in model.parameters())
    tune(model, on_cpu)
    if settings.current().tuning and on_cpu:
        keep_freed_memory()
    return model


@wraps("best-scores", "mmdet.core.utils.misc:filter_scores_and_topk", MMCV_1, _BEST)
@wraps("best-scores", "mmdet.models.utils.misc:filter_scores_and_topk", MMCV_2, _BEST)
def sort_only_the_best(original: Original, scores: Any, score_thr: float, topk: int, results: Any = None) -> Any:
    return original(
        scores, threshold_of_best(scores, score_thr, topk) if regions.is_active() else score_thr, topk, results
    )

"""Metrics that count on a folder which all ranks share."""

from __future__ import annotations

import os
from typing import Any

from mmcompat.distributed import group
from mmcompat.distributed.folders import move_to_first_rank
from mmcompat.patching import Original, wraps
from mmcompat.versions import MMCV_2

_METRICS = "mmdet.evaluation.metrics"
_REASON = "Video, panoptic and Cityscapes metrics need no folder that all nodes share."


@wraps("metric-files", f"{_METRICS}.base_video_metric:collect_tracking_results_cpu", MMCV_2, _REASON)
def gather_videos(original: Original, result_part: list[Any], tmpdir: str | None = None) -> list[Any] | None:
    parts = group.gather(result_part)
    return None if parts is None else [result for part in parts for result in part]


@wraps("metric-files", f"{_METRICS}.mot_challenge_metric:MOTChallengeMetric.evaluate", MMCV_2)
def gather_tracks(original: Original, metric: Any, *args: Any, **kwargs: Any) -> Any:
    for folder in (metric.gt_dir, metric.pred_dir):
        move_to_first_rank(folder, appended=[os.path.basename(metric.seqmap)])
    return original(metric, *args, **kwargs)


@wraps("metric-files", f"{_METRICS}.coco_panoptic_metric:CocoPanopticMetric.evaluate", MMCV_2)
def gather_segments(original: Original, metric: Any, *args: Any, **kwargs: Any) -> Any:
    if metric.tmp_dir is None:  # otherwise each rank has scored its own
        move_to_first_rank(metric.seg_out_dir)
    return original(metric, *args, **kwargs)


@wraps("metric-files", f"{_METRICS}.cityscapes_metric:CityScapesMetric.evaluate", MMCV_2)
def gather_masks(original: Original, metric: Any, *args: Any, **kwargs: Any) -> Any:
    move_to_first_rank(metric.outfile_prefix)
    folder = group.from_rank(0, metric.outfile_prefix)
    for _, result in metric.results:
        result["pred_txt"] = os.path.join(folder, os.path.basename(result["pred_txt"]))
    return original(metric, *args, **kwargs)

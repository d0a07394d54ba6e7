"""SOLOv2, which predicts a kernel for each cell of a grid, and draws a mask with it."""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.errors import UserError
from mmcompat.inference.graph.picking import Found, best_of, require, rows_and_columns
from mmcompat.inference.graph.pixels import Frame
from mmcompat.ops.masks import boxes_of_masks


def detect(model: Any, maps: Sequence[Tensor], frame: Frame) -> Found:
    head, options = model.mask_head, model.test_cfg
    require(head, "SOLOV2Head")
    if head.dynamic_conv_size != 1:
        raise UserError("A SOLOV2Head can be exported only with dynamic_conv_size=1.")
    of_kernels, of_classes, features = head(maps)
    kernels = torch.cat([each[0].flatten(1).T for each in of_kernels])
    scores = torch.cat([_peaks(each.sigmoid())[0].flatten(1).T for each in of_classes]).reshape(-1)
    strides = torch.tensor(
        [float(stride) for stride, cells in zip(head.strides, head.num_grids) for _ in range(cells**2)]
    )

    places = best_of(scores, scores > options["score_thr"])
    cells, labels = rows_and_columns(places, head.cls_out_channels)
    soft = (kernels[cells] @ features[0].flatten(1)).sigmoid()
    hard = (soft > options["mask_thr"]).float()
    is_real = (scores[places] > options["score_thr"]) & (hard.sum(1) > strides[cells])
    scores = scores[places] * (soft * hard).sum(1) / hard.sum(1).clamp(min=1) * is_real
    places = best_of(scores, is_real, options["nms_pre"])
    scores = scores[places] * _decay(hard[places], labels[places], options)
    is_real = is_real[places] & (scores >= options["filter_thr"])
    kept = best_of(scores, is_real, options["max_per_img"])

    height, width = features.shape[2:]
    masks = soft[places[kept]].reshape(-1, 1, height, width)
    masks = F.interpolate(masks, (height * head.mask_stride, width * head.mask_stride), mode="bilinear")
    masks = masks[:, :, : frame.resized[0], : frame.resized[1]]
    masks = F.interpolate(masks, tuple(frame.original), mode="bilinear")[:, 0] > options["mask_thr"]  # type: ignore[arg-type]
    return Found(boxes_of_masks(masks.to(torch.uint8)), scores[kept], labels[places[kept]], is_real[kept], masks)


def _peaks(scores: Tensor) -> Tensor:
    return scores * (F.max_pool2d(scores, 2, 1, 1)[:, :, :-1, :-1] == scores)


def _decay(masks: Tensor, labels: Tensor, options: Any) -> Tensor:
    """Matrix NMS (Wang et al., 2020), for flat masks with the best first."""
    shared, areas, ranks = masks @ masks.T, masks.sum(1), torch.arange(masks.shape[0])
    overlaps = shared / (areas[:, None] + areas - shared).clamp(min=1)
    overlaps = overlaps * ((labels[:, None] == labels) & (ranks[:, None] < ranks))
    own = overlaps.max(0)[0][:, None]  # how far the better mask is itself covered
    if options["kernel"] == "gaussian":
        return (options["sigma"] * (own**2 - overlaps**2)).exp().min(0)[0]
    return ((1 - overlaps) / (1 - own)).min(0)[0]

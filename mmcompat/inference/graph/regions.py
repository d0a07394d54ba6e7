"""Detectors that look again at proposed regions, in one stage or in a cascade."""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmcompat.inference.graph.dense import candidates
from mmcompat.inference.graph.picking import Found, best_of, require, rows_and_columns, suppressed
from mmcompat.inference.graph.pixels import Frame

_BOX_HEADS = ("Shared2FCBBoxHead", "Shared4Conv1FCBBoxHead", "ConvFCBBoxHead")


def detect(model: Any, maps: Sequence[Tensor], frame: Frame) -> Found:
    head, options = model.roi_head, model.test_cfg["rcnn"]
    require(model.rpn_head, "RPNHead")
    require(head, "StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
    proposals = suppressed(candidates(model.rpn_head, maps, frame, model.test_cfg["rpn"], True), model.test_cfg["rpn"])
    semantic = head.semantic_head(maps)[1] if getattr(head, "with_semantic", False) else None

    def features(extractor: Any, boxes: Tensor, branch: str) -> Tensor:
        pooled = _pooled(extractor, maps, boxes)
        if semantic is not None and branch in head.semantic_fusion:
            step = head.semantic_roi_extractor.roi_layers[0].output_size[0] // extractor.roi_layers[0].output_size[0]
            pooled = pooled + F.avg_pool2d(_pooled(head.semantic_roi_extractor, [semantic], boxes), step)
        return head.shared_head(pooled) if head.with_shared_head else pooled

    boxes, logits = proposals.boxes, []
    for extractor, stage in zip(_stages(head.bbox_roi_extractor), _stages(head.bbox_head)):
        require(stage, *_BOX_HEADS)
        of_classes, deltas = stage(features(extractor, boxes, "bbox"))
        logits.append(of_classes)
        by_class = frame.clipped(stage.bbox_coder.decode(boxes, deltas).reshape(boxes.shape[0], -1, 4))
        by_class = by_class.expand(-1, stage.num_classes, -1)
        boxes = by_class[torch.arange(boxes.shape[0]), of_classes[:, :-1].argmax(1)]
    scores = (torch.stack(logits).mean(0).softmax(1)[:, :-1] * proposals.is_real[:, None]).reshape(-1)
    places = best_of(scores, scores > options["score_thr"])
    boxes, labels = by_class.reshape(-1, 4)[places] / frame.scale(), rows_and_columns(places, stage.num_classes)[1]
    found = suppressed(Found(boxes, scores[places], labels, scores[places] > options["score_thr"]), options)
    if not head.with_mask:
        return found

    extractors, logits, flow = _stages(head.mask_roi_extractor), [], None
    for place, stage in enumerate(_stages(head.mask_head)):
        require(stage, "FCNMaskHead", "HTCMaskHead")
        if not hasattr(head, "mask_info_flow") or place == 0:  # HTC's stages share their features
            pooled = features(extractors[min(place, len(extractors) - 1)], found.boxes * frame.scale(), "mask")
        of_classes, flow = stage(pooled, flow) if getattr(head, "mask_info_flow", False) else (stage(pooled), None)
        logits.append(of_classes[torch.arange(found.labels.shape[0]), found.labels * int(not stage.class_agnostic)])
    if hasattr(head, "mask_info_flow") and hasattr(head, "predict_mask"):  # mmdet 3.x's HTC keeps only the last stage's
        logits = logits[-1:]
    small = torch.stack(logits).sigmoid().mean(0)
    return found._replace(masks=_pasted(small, found.boxes, frame) >= options["mask_thr_binary"])


def _stages(part: nn.Module) -> list[Any]:
    return list(part) if isinstance(part, nn.ModuleList) else [part]


def _pooled(extractor: Any, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    require(extractor, "SingleRoIExtractor")
    rois, parts, places = F.pad(boxes, (1, 0)), [], []
    levels = extractor.map_roi_levels(rois, len(extractor.roi_layers))
    for level, (layer, features) in enumerate(zip(extractor.roi_layers, maps)):
        require(layer, "RoIAlign")
        places.append(torch.nonzero(levels == level)[:, 0])
        parts.append(layer(features, rois.index_select(0, places[-1])))
    return torch.cat(parts).index_select(0, torch.cat(places).sort()[1])


def _pasted(masks: Tensor, boxes: Tensor, frame: Frame) -> Tensor:
    """Bilinear sampling, as a product with one matrix for each axis."""

    def shares(axis: int) -> Tensor:
        start, end, cells = boxes[:, 1 - axis, None], boxes[:, 3 - axis, None], masks.shape[1 + axis]
        pixels = torch.arange(frame.original[axis]).float() + 0.5  # type: ignore[call-overload]
        places = (pixels - start) / (end - start).clamp(min=1e-6) * cells - 0.5
        return (1 - (places[..., None] - torch.arange(cells).float()).abs()).clamp(min=0)

    return shares(0) @ masks @ shares(1).transpose(1, 2)

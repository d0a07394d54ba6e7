"""Where an evaluation went well and badly: by class, and by image."""

from __future__ import annotations

import heapq
from typing import Any, NamedTuple, Sequence

import numpy as np
from pycocotools import mask as rle

from mmcompat.data.table import Row
from mmcompat.pictures import LOWEST_SCORE

_IMAGES = 8
_LEAST_OVERLAP = 0.5


class ReviewedImage(NamedTuple):
    id: Any
    labels: Sequence[Row]
    predictions: Sequence[Row]
    missed: int
    false: int


class Review(NamedTuple):
    kind: str
    names: dict[Any, str]  # by category id
    precisions: dict[Any, float]  # AP, of the categories that have labels
    worst: list[ReviewedImage]


def review_of(evaluation: Any) -> Review:
    labels, found, categories = evaluation.cocoGt, evaluation.cocoDt, evaluation.label_order
    curves = evaluation.eval["precision"][:, :, :, 0, -1].transpose(2, 0, 1)
    precisions = {id: float(each[each >= 0].mean()) for id, each in zip(categories, curves) if (each >= 0).any()}
    names = {id: labels.cats[id]["name"] for id in categories if id in labels.cats}
    images = (
        _matched(
            id,
            [row for row in labels.imgToAnns.get(id, ()) if row["category_id"] in names],
            [row for row in found.imgToAnns.get(id, ()) if row["score"] >= LOWEST_SCORE],
        )
        for id in evaluation.params.imgIds
    )
    worst = heapq.nlargest(_IMAGES, (each for each in images if each.missed + each.false), lambda e: e.missed + e.false)
    if evaluation.params.iouType == "bbox":  # pycocotools has made a mask of each box
        worst = [e._replace(predictions=[dict(row, segmentation=None) for row in e.predictions]) for e in worst]
    return Review(evaluation.params.iouType, names, precisions, worst)


def _matched(id: Any, labels: list[Row], predictions: list[Row]) -> ReviewedImage:
    """By their boxes, best score first. A crowd takes any number of predictions, and is never missed."""
    predictions = sorted(predictions, key=lambda row: -row["score"])
    is_crowd, is_open = np.array([bool(row["iscrowd"]) for row in labels], bool), np.ones(len(labels), bool)
    boxes = (np.array([row["bbox"] for row in rows], float).reshape(-1, 4) for rows in (predictions, labels))
    overlaps, false = rle.iou(*boxes, is_crowd.tolist()) if labels and predictions else (), len(predictions)
    for prediction, overlap in zip(predictions, overlaps):
        overlap = overlap * is_open * [row["category_id"] == prediction["category_id"] for row in labels]
        if overlap.max() >= _LEAST_OVERLAP:
            is_open[overlap.argmax()], false = is_crowd[overlap.argmax()], false - 1
    return ReviewedImage(id, labels, predictions, int((is_open & ~is_crowd).sum()), false)

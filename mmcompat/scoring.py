"""COCO's precision and recall by hotcoco, for an evaluation that pycocotools was set up to do."""

from __future__ import annotations

import functools
import importlib.util
import math
import os
from typing import Any, Mapping

import numpy as np

from mmcompat.data.json_file import without_garbage_collection


@functools.lru_cache(maxsize=None)
def _first_process() -> int:
    return os.getpid()


def curves(evaluation: Any) -> dict[str, Any] | None:
    """What its `evaluate` and `accumulate` would leave in `eval`. None where only they can tell."""
    params = evaluation.params
    if not (params.useCats and params.iouType in ("bbox", "segm") and importlib.util.find_spec("hotcoco")):
        return None
    if _first_process() != os.getpid():  # a fork, in which hotcoco would wait for its parent's threads
        return None
    # pycocotools breaks ties between scores in the order of the sorted ids.
    images, categories = (
        {id: place for place, id in enumerate(np.unique(ids).tolist(), 1)} for ids in (params.imgIds, params.catIds)
    )
    with without_garbage_collection():
        sides = [
            _annotations(index, params.iouType, images, categories) for index in (evaluation.cocoGt, evaluation.cocoDt)
        ]
        if not all(sides):
            return None
        import hotcoco

        known = evaluation.cocoGt.imgs
        frame = dict(
            images=[
                dict(id=place, **{key: int(known[id].get(key, 0)) for key in ("width", "height")})
                for id, place in images.items()
                if id in known
            ],
            categories=[dict(id=place, name=str(place)) for place in categories.values()],
        )
        labels, detections = (hotcoco.COCO(dict(frame, annotations=side)) for side in sides)
        quick: Any = hotcoco.COCOeval(labels, detections, params.iouType)
    params.imgIds, params.catIds, params.maxDets = list(images), list(categories), sorted(params.maxDets)
    quick.params.imgIds, quick.params.catIds = list(images.values()), list(categories.values())
    for name in ("iouThrs", "recThrs", "maxDets", "areaRng"):
        setattr(quick.params, name, np.asarray(getattr(params, name)).tolist())
    quick.evaluate()
    quick.accumulate()
    found = quick.eval
    arrays = {name: np.asarray(found[name]) for name in ("precision", "recall", "scores")}
    return dict(arrays, params=params, counts=list(arrays["precision"].shape))


def _annotations(
    index: Any, kind: str, images: Mapping[Any, int], categories: Mapping[Any, int]
) -> list[dict[str, Any]]:
    """Only what scoring reads. Nothing, if there is one that pycocotools treats in a way of its own."""
    chosen: list[dict[str, Any]] = []
    for image, place in images.items():
        for each in index.imgToAnns.get(image, ()):
            if each["category_id"] not in categories:
                continue
            plain = {
                "id": len(chosen) + 1,
                "image_id": place,
                "category_id": categories[each["category_id"]],
                "area": each["area"],
                "iscrowd": 1 if each["iscrowd"] else 0,
                "score": each.get("score", 0),
            }
            if kind == "bbox":
                plain["bbox"] = each["bbox"]
            else:  # drawn by pycocotools, and kept for the next evaluation, as it does
                plain["segmentation"] = each["segmentation"] = index.annToRLE(each)
            is_finite = math.isfinite(plain["area"] + plain["score"] + sum(plain.get("bbox", ())))
            if not (is_finite and each["id"] and index.anns[each["id"]] is each):  # it takes id 0 for no match
                return []
            chosen.append(plain)
    return chosen

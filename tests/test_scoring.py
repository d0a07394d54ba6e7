"""hotcoco's curves against pycocotools', to the last bits."""

import copy
import multiprocessing
import random

import numpy as np
import pytest
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmcompat import scoring

pytest.importorskip("hotcoco")


def drawn(seed, kind):
    """Whole numbers and coarse scores, so that overlaps and scores tie, and areas meet the ranges' ends."""
    pick = random.Random(seed)
    images, categories = pick.sample(range(99), 5), pick.sample(range(9), 4)
    if seed % 4 == 0:
        images = list(map(str, images))

    def box():
        return [pick.choice([0, 8, 16, 20.5]), pick.choice([0, 8]), *pick.choices([0, 16, 32, 64, 96, 100], k=2)]

    def outline(x, y, width, height):
        return [[x, y, x + width, y, x + width, y + height, x + pick.choice([0, 5]), y + height]]

    def somewhere(categories):
        return dict(image_id=pick.choice(images), category_id=pick.choice(categories), bbox=box())

    labels = [dict(somewhere(categories[:3]), id=id, iscrowd=int(pick.random() < 0.2)) for id in range(1, 40)]
    for each in labels:
        each.update(area=each["bbox"][2] * each["bbox"][3], segmentation=outline(*each["bbox"]), ignore=seed % 2)
        if each["iscrowd"]:
            each["segmentation"] = dict(size=[128, 128], counts=[1000, 9000, 128 * 128 - 10000])
    found = [dict(somewhere(categories[1:]), score=pick.randrange(8) / 8) for _ in range(200)]
    for each in found if kind == "segm" else ():
        each["segmentation"] = mask.frPyObjects(outline(*each.pop("bbox")), 128, 128)[0]
        each["segmentation"]["counts"] = each["segmentation"]["counts"].decode()
    index = COCO()
    index.dataset = dict(
        info={},
        images=[dict(id=id, width=128, height=128) for id in images],
        categories=[dict(id=id, name=str(id)) for id in categories],
        annotations=labels,
    )
    index.createIndex()
    evaluation = COCOeval(index, index.loadRes(found), kind)
    params = evaluation.params
    params.imgIds, params.catIds = images[seed % 2 :], categories[: 3 + seed % 3]
    params.maxDets = pick.choice([[100, 300, 1000], [1, 10, 100], [5, 2, 9]])
    params.iouThrs = pick.choice([params.iouThrs, [0.5], np.array([0.25, 1.0])])
    return evaluation


@pytest.mark.parametrize("kind", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(24))
def test_the_curves_are_pycocotools(seed, kind):
    theirs = drawn(seed, kind)
    ours = copy.deepcopy(theirs)
    theirs.evaluate()
    theirs.accumulate()
    curves = scoring.curves(ours)
    for name in ("precision", "recall", "scores"):
        np.testing.assert_allclose(curves[name], theirs.eval[name], rtol=0, atol=1e-12, err_msg=name)
    assert (ours.params.catIds, ours.params.maxDets) == (theirs.params.catIds, theirs.params.maxDets)


@pytest.mark.parametrize("oddity", [dict(id=0), dict(id=2), dict(bbox=[0, 0, float("nan"), 1])])
def test_what_pycocotools_treats_in_its_own_way_is_left_to_it(oddity):
    evaluation = drawn(2, "bbox")
    evaluation.cocoGt.dataset["annotations"][0].update(oddity)
    evaluation.cocoGt.createIndex()
    assert scoring.curves(evaluation) is None


def test_a_forked_process_does_not_wait_for_its_parents_threads():
    scoring.curves(drawn(1, "bbox"))
    child = multiprocessing.get_context("fork").Process(target=scoring.curves, args=[drawn(2, "bbox")], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0

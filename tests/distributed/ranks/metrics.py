"""Scores imperfect predictions twice with each metric that writes files, into `FOLDER/RANK/scores.json`."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from mmdet.evaluation import metrics
from mmdet.structures import DetDataSample
from mmengine.dist import get_dist_info, init_dist
from mmengine.structures import InstanceData
from PIL import Image

import mmcompat  # noqa: F401

own = Path(sys.argv[1], os.environ["RANK"])
for name in ("gtFine", "maps"):
    (own / name).mkdir(parents=True)
os.chdir(own)
init_dist("pytorch")
rank, ranks = get_dist_info()


def square(shift):
    mask = np.zeros((64, 64), bool)
    mask[10:40, 10 + shift : 40 + shift] = True
    return mask


def video(number):
    frames = []
    for frame in range(3):
        truth = dict(instance_id=1, bbox=[10, 10, 40, 40], mot_conf=1, category_id=1, visibility=1)
        facts = dict(img_path=f"a/video{number}/img1/{frame}.jpg", frame_id=frame, ori_video_length=3)
        frames.append(DetDataSample(metainfo=dict(facts, instances=[truth])))
        box = torch.tensor([[10.0 + 4 * number, 10, 40 + 4 * number, 40]])
        frames[-1].pred_track_instances = InstanceData(bboxes=box, instances_id=torch.ones(1), scores=torch.ones(1))
    return dict(video_data_samples=frames)


def street(number):
    Image.fromarray(square(0).astype(np.uint16) * 26001).save(f"gtFine/{number}_gtFine_instanceIds.png")
    found = dict(
        masks=torch.tensor(square(4 * number)[None]), labels=torch.tensor([0]), scores=torch.tensor([0.5 + number / 9])
    )
    return dict(img_path=f"leftImg8bit/{number}_leftImg8bit.png", pred_instances=found)


def scene(number):
    Image.fromarray(np.uint8((square(0) + 1)[..., None] * [1, 0, 0])).save(f"maps/{number}.png")
    segments = [dict(id=1, category=1, is_thing=False), dict(id=2, category=0, is_thing=True)]
    found = dict(sem_seg=torch.tensor(np.where(square(4 * number), 1000, 1)[None]))
    files = dict(img_path=f"{number}.jpg", seg_map_path=f"maps/{number}.png")
    return dict(files, img_id=number, ori_shape=(64, 64), segments_info=segments, pred_panoptic_seg=found)


cases = [
    (metrics.MOTChallengeMetric(outfile_prefix="tracks", benchmark="MOT15"), video),
    (metrics.CityScapesMetric("masks", seg_prefix="gtFine"), street),
]
if importlib.util.find_spec("panopticapi"):  # which is not on PyPI
    cases += [(metrics.CocoPanopticMetric(None, "maps", outfile_prefix=to, nproc=1), scene) for to in (None, "pq/all")]
scores = []
for metric, sample in cases * 2:
    metric.dataset_meta = dict(classes=("car", "road"), thing_classes=("car",))
    metric.process({}, [sample(number) for number in range(4)][rank::ranks])
    scores.append({name: round(float(value), 6) for name, value in metric.evaluate(4).items()})
Path("scores.json").write_text(json.dumps(scores))

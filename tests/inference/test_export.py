"""Exported files against the models themselves, on randomised weights. EVERY_EXPORT=1 adds the slow rest."""

import json
import os

import cv2
import numpy as np
import pytest
import torch

from devtools import forked
from devtools.installed import LIBRARY, LINE, dialect
from devtools.zoo import agreement
from devtools.zoo.weights import randomise
from mmcompat.inference import exporting
from mmcompat.inference.graph.pixels import Frame, _resized
from mmcompat.recipes import editing
from mmcompat.versions import mmcv_is_compiled
from tests import support

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.skipif(mmcv_is_compiled(), reason="it uses no compiled op, and is slow")


def export(*arguments):
    return forked.run_command(["export", *arguments])


def narrow(name, shapes, folder):
    """A shipped config with a narrow backbone, and weights for it."""
    configs = LIBRARY.shipped("configs")
    draft = support.stock(
        name if name in LIBRARY.presets else str(min(configs.glob(name)).relative_to(configs)), shapes
    )
    model = draft.settings["model"]
    editing.set_backbone_weights(model, None)
    for backbone in filter(None, (model["backbone"], model["neck"].get("rfp_backbone"))):
        backbone.update(stem_channels=8, base_channels=8)
    model["neck"]["in_channels"] = [width // 8 for width in model["neck"]["in_channels"]]
    for node in editing.dicts_in([model.get("train_cfg"), model["test_cfg"]]):
        node.update({key: 12 for key in ("num", "max_per_img") if key in node})
    path = draft.write(folder / "config.py")
    config = LIBRARY.engine.config_class().fromfile(str(path))
    if LINE == 3:
        agreement.start_mmengine()
    dialect.set_loaders(config, 2, 0)
    built, batch = agreement.build(config, tuning=True), agreement.first_batches(config)[0]
    randomise(built, lambda: agreement.losses_of(built, batch))
    torch.save(dict(state_dict=built.state_dict()), folder / "weights.pth")
    return path, folder / "weights.pth"


MORE_FAMILIES = [
    "gfl",
    "solov2-tiny",
    "mask_rcnn/mask?rcnn_r50_fpn_1x_coco.py",
    "cascade_rcnn/cascade?mask?rcnn_r50_fpn_1x_coco.py",
    "dcnv2/faster?rcnn_r50*mdconv?c3-c5_[f1]*.py",
    "retinanet/retinanet_r50_fpn_1x_coco.py",
    "fcos/fcos_r50?caffe_fpn_gn-head_1x_coco.py",
    "atss/atss_r50_fpn_1x_coco.py",
]


@pytest.mark.parametrize("name", ["gfl-light", "detectors", *MORE_FAMILIES * bool(os.environ.get("EVERY_EXPORT"))])
def test_a_family(name, shapes, tmp_path):
    assert "best objects agree" in support.passes(
        export(*narrow(name, shapes, tmp_path), "-o", tmp_path / "model.onnx")
    )


def test_solov2_on_any_size_and_with_nothing_to_find(trained, shapes, tmp_path):
    assert "best objects agree" in support.passes(export(trained / "config.py", trained, "-o", tmp_path / "model.onnx"))
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(shapes.classes)
    boxes, scores, labels, masks = session.run(None, dict(image=np.zeros((301, 77, 3), np.uint8)))
    assert (boxes.shape, labels.shape, masks.shape) == ((len(scores), 4), (len(scores),), (len(scores), 301, 77))

    strict = support.tiny(shapes)
    strict.settings["model"]["test_cfg"]["score_thr"] = 0.999
    support.passes(
        export(strict.write(tmp_path / "strict.py"), trained / "epoch_2.pth", "-o", tmp_path / "strict.onnx")
    )
    assert exporting.Exported(tmp_path / "strict.onnx")(np.zeros((50, 60, 3), np.uint8)) == []


@support.once
def test_a_file_that_differs_is_not_kept(trained, tmp_path):
    (script := tmp_path / "darker.py").write_text(
        "import sys, mmcompat.cli, mmcompat.inference.graph.pixels as pixels\n"
        "resized = pixels._resized\n"
        "pixels._resized = lambda *args: resized(*args).flip(0) * 0.3\n"
        "sys.exit(mmcompat.cli.main(sys.argv[1:]))"
    )
    run = forked.run_script(script, ["export", trained / "config.py", trained, "-o", tmp_path / "model.onnx"], [{}])
    support.stops(run, "does not export rightly")
    assert not list(tmp_path.glob("*onnx*"))


@support.once
def test_another_family_is_refused_by_name(shapes, tmp_path):
    support.stops(export(*narrow("fsaf/fsaf_r50*", shapes, tmp_path), "-o", tmp_path / "a.onnx"), "FSAF cannot be")


@pytest.mark.parametrize("seed", range(10))
def test_resizing_is_opencvs(seed):
    draws = np.random.default_rng(seed)
    old, new = draws.integers(1, 200, (2, 2))
    image = draws.integers(0, 256, (*old, 3), np.uint8)
    apart = _resized(torch.from_numpy(image), Frame(*torch.from_numpy(np.stack([old, new])))).numpy() - cv2.resize(
        image, new[::-1].tolist()
    )
    assert abs(apart).max() <= 1 and np.mean(apart != 0) < 0.05

"""Loading into real models, and what a run refuses."""

import importlib
import json

import pytest
import torch

import mmcompat
from devtools.installed import LINE, read_config
from mmcompat.checkpoints.loading import load
from mmcompat.interfaces import Data, Split
from mmcompat.recipes import editing
from mmcompat.versions import satisfied
from tests import support
from tests.support import eval_flags, passes, scores, stops, tiny, tool

upstream = importlib.import_module("mmcv.runner" if LINE == 2 else "mmengine.runner")


@pytest.fixture(scope="module")
def detectors(shapes):
    settings = support.stock("detectors", shapes).settings
    editing.set_backbone_weights(settings["model"], None)
    return support.build_model(settings)


def load_into(model, state, tmp_path):
    torch.save(state, tmp_path / "weights.pth")
    upstream.load_checkpoint(model, str(tmp_path / "weights.pth"))


@pytest.mark.patch("load-weights")
def test_a_bare_backbone_loads_and_is_reported(trained, tmp_path, capfd, caplog):
    state = load(trained / "epoch_2.pth")["state_dict"]
    bare = {key[len("backbone.") :]: value for key, value in state.items() if key.startswith("backbone.")}
    model = support.build_model(read_config(trained / "config.py"))
    load_into(model, dict(model={f"_orig_mod.{key}": value for key, value in bare.items()}), tmp_path)
    assert all(torch.equal(value, bare[key]) for key, value in model.backbone.state_dict().items())
    with pytest.raises(mmcompat.UserError, match="(?s)Next to nothing.*backbone 0%, neck 0%.*unused.*blocks.0"):
        load_into(model, {"blocks.0.weight": torch.ones(9)}, tmp_path)


def test_detectors_two_backbones_and_the_original_repository(detectors, torch_home, tmp_path):
    with pytest.raises(mmcompat.UserError, match=r"backbone\.\S+ and neck\.rfp_modules\.0\."):
        upstream.load_checkpoint(detectors, str(torch_home / "hub/checkpoints/resnet50-0676ba61.pth"))
    state = {"backbone.conv1.weight": torch.ones(64, 3, 7, 7), "rfp_modules.0.conv1.weight": torch.ones(64, 3, 7, 7)}
    with pytest.raises(mmcompat.UserError, match="original DetectoRS"):
        load_into(detectors, state, tmp_path)


@pytest.mark.patch("aws-partial-load")
def test_a_partial_load_leaves_other_aws_layers_alone(detectors, tmp_path):
    detectors.backbone.conv1.weight_gamma.fill_(3)
    load_into(detectors, {"rpn_head.rpn_conv.bias": torch.ones(256)}, tmp_path)
    assert (detectors.backbone.conv1.weight_gamma == 3).all() and (detectors.rpn_head.rpn_conv.bias == 1).all()


def edited(trained, tmp_path, edit):
    checkpoint = load(trained / "epoch_2.pth")
    edit(checkpoint)
    torch.save(checkpoint, tmp_path / "edited.pth")
    return tmp_path / "edited.pth"


def run_test(config, checkpoint, tmp_path):
    return tool("test", config, checkpoint, "--work-dir", tmp_path, *eval_flags("segm"), ranks=1)


def test_a_test_run_refuses_missing_weights_and_other_classes(trained, tmp_path):
    path = edited(trained, tmp_path, lambda checkpoint: checkpoint["state_dict"].pop("mask_head.conv_cls.bias"))
    stops(run_test(trained / "config.py", path, tmp_path), "random weights", "mask_head.conv_cls.bias")
    path = edited(trained, tmp_path, lambda checkpoint: checkpoint["meta"]["mmcompat"].update(classes=["a", "b", "c"]))
    stops(run_test(trained / "config.py", path, tmp_path), "trained on the classes a, b, c")


def test_stock_weights_follow_their_training_file(trained, shapes, tmp_path):
    """The file lists the classes as these weights have them. The config, and so stock's meta, has another order."""
    other_order = shapes.classes[::-1]

    def as_stock_wrote_it(checkpoint):
        del checkpoint["meta"]["mmcompat"]
        checkpoint["meta"].update(CLASSES=other_order, dataset_meta=dict(classes=other_order))

    path = edited(trained, tmp_path, as_stock_wrote_it)
    config = tiny(Data(other_order, shapes.train, shapes.val, shapes.test)).write(tmp_path / "other.py")
    stops(run_test(config, path, tmp_path), f"classes={shapes.classes!r}")
    assert scores(passes(run_test(trained / "config.py", path, tmp_path)))


def test_marked_weights_need_no_file_order(trained, shapes, tmp_path):
    with open(shapes.train.annotations) as file:
        coco = json.load(file)
    coco["categories"].reverse()
    (tmp_path / "train.json").write_text(json.dumps(coco))
    data = Data(shapes.classes, Split(str(tmp_path / "train.json"), shapes.train.images), shapes.val, shapes.test)
    assert "gave 100% of the weights" in passes(
        run_test(tiny(data).write(tmp_path / "c.py"), trained / "epoch_2.pth", tmp_path)
    )


@pytest.mark.skipif(not mmcompat.versions.satisfied("torch>=2.6"), reason="stock restricts loading from torch 2.6")
def test_our_checkpoints_pass_torchs_own_restriction(trained):
    assert "optimizer" in torch.load(trained / "epoch_2.pth", weights_only=True)


@support.only_line_3
def test_soft_teacher_takes_a_plain_detectors_weights(trained, tmp_path):
    detector = read_config(trained / "config.py").model
    model = support.build_model(
        dict(model=dict(type="SoftTeacher", detector=detector, semi_train_cfg={}, semi_test_cfg={}))
    )
    state = load(trained / "epoch_2.pth")["state_dict"]
    load_into(model, state, tmp_path)
    assert all(
        torch.equal(each.state_dict()[key], state[key]) for key in state for each in (model.student, model.teacher)
    )


@pytest.mark.skipif(not satisfied("mmdet>=2.28"), reason="older mmdet has no such dataset")
def test_stock_objects365_weights_follow_the_ids_and_not_the_file(trained, shapes, tmp_path):
    with open(shapes.train.annotations) as file:
        coco = json.load(file)
    coco["categories"].reverse()
    (tmp_path / "train.json").write_text(json.dumps(coco))
    draft = tiny(
        Data(shapes.classes, Split(str(tmp_path / "train.json"), shapes.train.images), shapes.val, shapes.test)
    )
    for name in ("train", "test"):
        support.dialect.dataset_of(draft.settings, name)["type"] = "Objects365V1Dataset"
    path = edited(trained, tmp_path, lambda checkpoint: checkpoint["meta"].pop("mmcompat"))
    assert scores(passes(run_test(draft.write(tmp_path / "c.py"), path, tmp_path)))

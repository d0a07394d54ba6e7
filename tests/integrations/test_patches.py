"""Small patches, each against the call that fails without it."""

import logging
import time
from types import SimpleNamespace as Holder

import numpy as np
import pytest
import torch

import mmcompat
from devtools.installed import LIBRARY, LINE, draft_over, read_config
from mmcompat.recipes import editing
from mmcompat.versions import satisfied
from tests import support
from tests.datasets import Case, score, truth
from tests.support import only_line_2, only_line_3, passes, tiny, tool


def build(name):
    settings = draft_over(name).settings
    editing.set_backbone_weights(settings["model"], None)
    return support.build_model(settings)


@only_line_3
@pytest.mark.patch("cascade-rpn")
def test_the_shipped_cascade_rpn_builds():
    assert len(build("cascade_rpn/cascade-rpn_r50-caffe_fpn_1x_coco.py").bbox_head.stages) == 2


@only_line_3
@pytest.mark.patch("ssd-predict")
def test_ssd_predicts():
    from mmdet.structures import DetDataSample

    sample = DetDataSample(metainfo=dict(img_shape=(320, 320), ori_shape=(320, 320), scale_factor=(1, 1)))
    model = build("ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py").eval()
    assert "pred_instances" in model(torch.ones(1, 3, 320, 320), [sample], mode="predict")[0]


@pytest.mark.patch("inference-roi-pool")
def test_inference_with_roi_pool(tmp_path):
    from mmdet.apis import inference_detector, init_detector

    draft = draft_over(f"faster_rcnn/faster{'_' if LINE == 2 else '-'}rcnn_r50_fpn_1x_coco.py")
    draft.settings["model"]["roi_head"]["bbox_roi_extractor"]["roi_layer"] = dict(type="RoIPool", output_size=7)
    draft.settings["model"]["test_cfg"]["rpn"]["max_per_img"] = 5
    editing.scale_images(support.dialect.dataset_of(draft.settings, "test"), 0, 64)
    model = init_detector(str(draft.write(tmp_path / "c.py")), device="cpu")
    assert inference_detector(model, np.zeros((64, 64, 3), np.uint8)) is not None


@only_line_2
@pytest.mark.patch("collate")
def test_loaders_pad_what_mmcvs_collate_cannot():
    from mmdet.datasets import build_dataloader

    samples = [dict(img=torch.ones(3, side, side)) for side in (4, 6)]
    (batch,) = build_dataloader(samples, 2, 0, dist=False, shuffle=False)
    assert batch["img"].shape == (2, 3, 6, 6)


@pytest.mark.patch("map-padding")
def test_pad_fills_maps_with_the_ignore_index():
    mmcompat.settings.use(mmcompat.settings.Settings(ignore_index=-100))
    image, labels = np.zeros((2, 2, 3), np.uint8), np.ones((2, 2), np.uint8)
    if LINE == 2:
        from mmdet.datasets.pipelines import Pad

        padded = Pad(size=(4, 4))(dict(img=image, map=labels, seg_fields=["map"]))["map"]
    else:
        from mmdet.datasets.transforms import Pad

        padded = Pad(size=(4, 4))(dict(img=image, gt_seg_map=labels))["gt_seg_map"]
    assert padded[::3, ::3].tolist() == [[1, -100], [-100, -100]]


@only_line_3
@pytest.mark.parametrize("pads", [True, False])
def test_a_batch_augment_that_pads_does_so_in_its_own_way(pads):
    from mmdet.models import DetDataPreprocessor
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData, PixelData

    augment = dict(type="mmdet.BatchFixedSizePad", size=(8, 8), pad_seg=pads, seg_pad_value=7)
    maps = [PixelData(sem_seg=torch.ones(1, side, side)) for side in (4, 6)]
    samples = [DetDataSample(gt_sem_seg=labels, gt_instances=InstanceData()) for labels in maps]
    batch = dict(inputs=[torch.ones(3, side, side) for side in (4, 6)], data_samples=samples)
    padded = DetDataPreprocessor(batch_augments=[augment])(batch, True)["data_samples"][0].gt_sem_seg.sem_seg
    assert padded.shape == (1, 8, 8) and padded.unique().tolist() == [1, 7 if pads else 255]


@pytest.mark.patch("load-prefix")
def test_a_key_that_only_begins_like_module_is_kept(tmp_path):
    model = torch.nn.ModuleDict(dict(modulex=torch.nn.Linear(1, 1), modulez=torch.nn.Linear(1, 1)))
    torch.save(dict(state_dict={key: value + 1 for key, value in model.state_dict().items()}), tmp_path / "a.pth")
    wanted = model.modulex.weight + 1
    if LINE == 2:
        from mmcv.runner import BaseRunner as Runner
    else:
        from mmengine.runner import Runner
    runner = Holder(model=model, logger=logging.getLogger(), call_hook=lambda *_, **__: None)
    Runner.load_checkpoint(runner, str(tmp_path / "a.pth"))
    assert model.modulex.weight.equal(wanted)


@only_line_2
@pytest.mark.patch("no-pauses")
def test_an_epoch_starts_without_sleeping(monkeypatch):
    from mmcv.runner import EpochBasedRunner

    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it sleeps"))
    model = torch.nn.Linear(1, 1)
    model.train_step = dict
    runner = EpochBasedRunner(model, logger=logging.getLogger(), max_epochs=1)
    runner.train([])
    assert runner.epoch == 1


@only_line_3
@pytest.mark.patch("package-configs")
def test_a_base_in_a_folder_with_an_odd_name(tmp_path):
    (tmp_path / "c.py").write_text("_base_ = 'mmdet::gn+ws/faster-rcnn_r50_fpn_gn-ws-all_1x_coco.py'")
    assert read_config(tmp_path / "c.py").model.type == "FasterRCNN"


@pytest.mark.patch("solov2-loss")
def test_solov2s_loss_takes_each_images_features_without_a_copy(shapes):
    from devtools.zoo.agreement import first_batches, losses_of

    config = LIBRARY.engine.config_class()(tiny(shapes).settings)
    model = support.build_model(config)
    pending, seen = [losses_of(model, first_batches(config)[0])[0].grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    sources = {type(node.next_functions[0][0]).__name__ for node in seen if "Convolution" in type(node).__name__}
    assert "SplitBackward0" in sources and "IndexBackward0" not in sources


@pytest.mark.patch("semantic-rois")
@pytest.mark.parametrize("family", ["htc/htc_r50_fpn_1x_coco.py", "scnet/scnet_r50_fpn_1x_coco.py"])
def test_a_boxs_semantic_features_are_pooled_once(family):
    head, scores, largest = build(family).roi_head.eval(), [], []
    maps = [torch.randn(1, 256, 32 >> level, 40 >> level) for level in range(4)]
    rois = torch.tensor([[0, 3, 5, 90, 70], [0, 60, 20, 170, 66.5]])
    for _ in range(2):
        with torch.no_grad(), torch.profiler.profile(record_shapes=True) as seen:
            scores.append(head._bbox_forward(1, maps, rois, semantic_feat=maps[1])["cls_score"])
        largest.append(any([2, 256, 14, 14] in event.input_shapes for event in seen.events()))
        head.semantic_roi_extractor.register_forward_hook(lambda *_: None)  # which has to see stock's
    assert largest == [False, True]
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-5)


@only_line_2
@pytest.mark.patch("quiet-git")
def test_git_says_nothing_outside_a_repository(tmp_path, monkeypatch, capfd):
    from mmcv.utils import get_git_hash

    monkeypatch.chdir(tmp_path)
    get_git_hash()
    assert capfd.readouterr().err == ""


@pytest.mark.patch("string-ids")
def test_a_category_id_of_several_letters(tmp_path):
    case = Case(tmp_path)
    predictions = truth(case.val)
    for row in case.val["categories"]:
        row["id"] = f"class {row['id']}"
    for row in case.val["annotations"]:
        row["category_id"] = f"class {row['category_id']}"
    assert score(case.dataset("val"), case.settings.get("val_evaluator"), predictions) == 1


@only_line_3
@pytest.mark.patch("ddp-any-wrapper")
def test_another_ddp_class_gets_no_device_ids(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["custom_imports"] = dict(imports=["tests.training.faults"])
    draft.settings["model_wrapper_cfg"] = dict(type="OwnWrapper")
    passes(tool("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path))


@only_line_3
@pytest.mark.patch("patient-evaluation")
def test_ranks_wait_for_a_metric_that_is_slower_than_a_step_may_be(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings.update(custom_imports=dict(imports=["tests.training.faults"]), val_evaluator=dict(type="SlowMetric"))
    draft.settings["env_cfg"]["dist_cfg"]["timeout"] = 8
    passes(tool("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path))


@pytest.mark.patch("gather-results", "ddp-build")
def test_ranks_evaluate_without_a_shared_folder(trained, tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    script = tmp_path / "in_own_folder.py"
    script.write_text(
        f"import os, runpy; os.chdir({str(tmp_path)!r} + '/' + os.environ['RANK'])\n"
        f"runpy.run_path({str(support.shipped('tools', 'test.py'))!r}, run_name='__main__')"
    )
    flags = ["--launcher", "pytorch", *support.eval_flags("segm")]
    assert support.scores(support.on_ranks(script, trained / "config.py", trained / "epoch_2.pth", *flags))


@pytest.mark.patch("device")
def test_staying_on_the_cpu_of_a_machine_with_a_gpu(monkeypatch):
    if LINE == 2:
        from mmdet.utils import get_device
    else:
        from mmengine.device import get_device, utils

        monkeypatch.setattr(utils, "DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    mmcompat.settings.use(mmcompat.settings.Settings(device="cpu"))
    assert get_device() == "cpu"


@only_line_2
@pytest.mark.patch("gpu-scatter")
@pytest.mark.skipif(not satisfied("torch>=2.1"), reason="older torch takes a number")
def test_a_gpus_number_becomes_a_device(monkeypatch):
    from mmcv.parallel import _functions

    monkeypatch.setattr(torch.nn.parallel._functions, "_streams", ["the first GPU's"])
    assert _functions._get_stream(0) in (None, "the first GPU's")


@pytest.mark.patch("zero-epsilon")
def test_a_frozen_norm_without_epsilon():
    from mmcv.cnn import build_norm_layer

    maps = torch.randn(1, 2, 3, 3)
    assert torch.equal(build_norm_layer(dict(type="BN", eps=0), 2)[1].eval()(maps), maps)


@pytest.mark.patch("negative-hue")
def test_a_hue_turns_either_way():
    import mmcv

    red = np.array([[[0, 0, 255]]], np.uint8)
    assert [mmcv.adjust_hue(red, turn).argmax() for turn in (-1 / 3, 0, 1 / 3)] == [0, 2, 1]


@only_line_3
@pytest.mark.patch("no-tracks")
def test_a_video_without_tracks():
    from mmdet.models.task_modules import InterpolateTracklets

    interpolation = object.__new__(InterpolateTracklets)  # whose constructor asks for scikit-learn
    assert len(interpolation.forward(np.array([]))) == 0

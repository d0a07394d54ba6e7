"""Copies of older mmdet, ahead of the installed one on the path."""

import json
import shutil

import pytest
import torch

from devtools.installed import ASIDE
from mmcompat.checkpoints.loading import load
from mmcompat.integrations.library import base
from mmcompat.integrations.library.cuda import cuda_means_cpu
from mmcompat.recipes import editing
from mmcompat.recipes.shapes import draw_dataset
from tests.datasets import Case
from tests.support import build_model, dialect, fresh, once, passes, python, scores, stock, torchrun

CLASSES = ("triangle", "circle", "square")  # not in the file's order


@pytest.fixture
def vendored(tmp_path):
    """As in a paper's repository, with no metadata."""

    def copy(version):
        shutil.copytree(
            ASIDE / f"mmdet-{version}/mmdet", tmp_path / "repository/mmdet", ignore=shutil.ignore_patterns(".mim")
        )
        return dict(PYTHONPATH=tmp_path / "repository")

    return copy


@once
@pytest.mark.patch("mmcv-version", "cuda-calls", "apex", "numpy-aliases")
def test_it_trains_and_tests_on_two_ranks(vendored, shapes, tmp_path):
    from mmcv import Config

    path, shipped = vendored("2.18"), ASIDE / "mmdet-2.18/mmdet/.mim"
    tools = shutil.copytree(shipped / "tools", tmp_path / "repository/tools")
    config = editing.plain(Config.fromfile(shipped / "configs/retinanet/retinanet_r50_fpn_1x_coco.py")._cfg_dict)
    dialect.point_at(config, shapes)
    dialect.set_loaders(config, batch_size=2, workers=0)
    editing.scale_images(config["data"], 0, 64)
    editing.set_backbone_weights(config["model"], None)
    config["model"]["backbone"].update(stem_channels=8, base_channels=8)
    config["model"]["neck"].update(in_channels=[32, 64, 128, 256])
    config["model"]["bbox_head"].update(num_classes=3, stacked_convs=1)
    config["model"]["test_cfg"].update(score_thr=0)
    config.update(runner=dict(type="EpochBasedRunnerAmp", max_epochs=1), custom_imports=dict(imports=["mmcompat"]))
    Config(config).dump(str(tmp_path / "c.py"))
    flags = ["--launcher", "pytorch"]
    trained = passes(torchrun(tools / "train.py", tmp_path / "c.py", "--work-dir", tmp_path, *flags, env=path))
    assert "data checked" in trained and "lacks" not in trained and "[not-checked]" not in trained
    assert load(tmp_path / "epoch_1.pth")["meta"]["mmdet_version"].startswith("2.18")
    tested = torchrun(
        tools / "test.py", tmp_path / "c.py", tmp_path / "epoch_1.pth", "--eval", "bbox", *flags, env=path
    )
    assert "data checked" in passes(tested) and scores(tested.stdout) == scores(trained) != []


@once
@pytest.mark.patch("mmpycocotools", "labels-by-name")
def test_labels_go_by_name_without_api_wrappers(vendored, tmp_path):
    data = draw_dataset(tmp_path, train_images=2, val_images=2)
    coco = json.loads((tmp_path / "val.json").read_text())
    wanted = [
        CLASSES.index(data.classes[row["category_id"] - 1]) for row in coco["annotations"] if row["image_id"] == 1
    ]
    code = f"""
        import pickle, numpy as np, mmdet
        from mmdet.datasets import CocoDataset
        dataset = CocoDataset({data.val.annotations!r}, [], {CLASSES!r}, img_prefix={data.val.images!r}, test_mode=True)
        truth = [pickle.loads(pickle.dumps(dataset)).get_ann_info(index) for index in range(2)]
        assert mmdet.__version__ == "2.11.0" and truth[0]["labels"].tolist() == {wanted}
        found = [[np.insert(each["bboxes"][each["labels"] == label], 4, 1, 1) for label in range(3)] for each in truth]
        assert dataset.evaluate(found, classwise=True)["bbox_mAP"] == 1
    """
    fresh(code, env=vendored("2.11"))


@once
def test_doctor_says_what_a_copy_lacks(vendored, tmp_path):
    path = vendored("2.11")
    for name in ("datasets/__init__.py", "datasets/builder.py", "apis/train.py"):
        file = tmp_path / "repository/mmdet" / name
        file.write_text(file.read_text().replace("build_dataloader", "make_loader"))
    output = passes(python("-m", "mmcompat", "doctor", env=path))
    assert output.count("runs lack") == 1 and "runs lack exact resuming" in output
    assert "Absent: mmdet.apis.train:init_random_seed" in output
    (tmp_path / "repository/mmdet/version.py").unlink()
    run = python("-m", "mmcompat", "doctor", env=path)
    assert run.returncode == 1 and "has no version.py" in run.stdout and "Traceback" not in run.stdout


class TakesAGpuForGranted(torch.nn.Linear):
    def forward(self, points):
        return super().forward(points + torch.ones(2).cuda() + torch.ones(2, device="cuda").to("cuda:0"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs no GPU")
def test_a_models_own_cuda_calls(shapes):
    model = TakesAGpuForGranted(2, 1)
    with cuda_means_cpu(model):
        assert model(torch.zeros(2)).equal(torch.nn.Linear.forward(model, torch.full((2,), 2.0)))
    for name in ("solov2-light", "gfl"):  # whose ops are not to pass through Python for nothing
        with cuda_means_cpu(build_model(stock(name, shapes).settings)), pytest.raises((AssertionError, RuntimeError)):
            torch.ones(2).cuda()


@once
@pytest.mark.parametrize("tool", [None, "import argparse; argparse.ArgumentParser().parse_args()"])
def test_a_copy_without_upstreams_tool_is_not_stopped_by_the_trial(tool, tmp_path, monkeypatch):
    if tool:
        (tmp_path / "tools").mkdir()
        (tmp_path / "tools/train.py").write_text(tool)
    case = Case(tmp_path)
    monkeypatch.setattr(base, "package_folder", lambda name: tmp_path / name)
    case.settings["mmcompat_cfg"] = {}
    assert case.check().ok and "not-checked" in case.codes("warning")

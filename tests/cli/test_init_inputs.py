"""`init` on zips, boxes and checkpoints, and a project that moves."""

import shutil
import zipfile

import mmcv  # noqa: F401 - its progress bar keeps the stdout of its import, and capsys closes its own
import pytest
import torch

from devtools.installed import LIBRARY, read_config
from mmcompat.checkpoints import fitting
from mmcompat.recipes import archives, presets
from tests.cli.test_init import images_of, init
from tests.data.formats import exporters
from tests.support import once


def test_a_zip_of_boxes_gives_a_project_that_can_move(shapes, tmp_path, monkeypatch, capsys):
    exporters.roboflow_yolo(shapes, tmp_path / "source/my set")
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    archive = shutil.make_archive(str(tmp_path / "shapes.v1"), "zip", tmp_path / "source")
    assert init(archive, "-o", "model.py", "--epochs", 2) == 0
    assert "Expect a poor score" in capsys.readouterr().out
    assert init(archive, "-o", "model.py") == 2
    said = capsys.readouterr().err
    assert all(name in said for name in ("model.py", "model_data", "model_train.json", "model_val.json"))
    monkeypatch.chdir(tmp_path)
    config = read_config(project.rename(tmp_path / "it's moved") / "model.py")
    assert config.model.type == "GFL" and config.model.backbone.depth == 18
    assert [len(images_of(config, name)) for name in ("train", "val")] == [8, 3]
    assert all("it's moved" in path for path in images_of(config, "val"))


@pytest.mark.parametrize(
    "name", ["../outside.txt", "a/../../outside.txt", "..\\outside.txt", "C:/outside.txt", "large"]
)
def test_a_zip_that_leaves_its_folder_or_is_too_large(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(archives, "LARGEST", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, "0" * (1001 if name == "large" else 1))
    assert init(tmp_path / "a.zip", "-o", tmp_path / "model.py") == 2
    assert ("The limits" if name == "large" else "outside its own folder") in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize("typed, meant", [("solo2-light", "'solov2-light'"), ("RetinaNet", "'retinanet/retinanet_")])
def test_a_misspelt_model(typed, meant, shapes, tmp_path, capsys):
    exporters.ultralytics(shapes, tmp_path / "export")
    assert init(tmp_path / "export", "-o", tmp_path / "model.py", "--model", typed) == 2
    assert f"Did you mean {meant}" in capsys.readouterr().err


@once
def test_a_whole_detector_is_fine_tuned_and_never_taken_for_a_backbone(shapes, tmp_path, capsys):
    exporters.ultralytics(shapes, tmp_path / "export")
    model = LIBRARY.detector(LIBRARY.engine.config_class()(presets.draft_of(LIBRARY, "gfl-light").settings))
    torch.save(dict(state_dict=model.state_dict()), weights := tmp_path / "coco.pth")
    given = [tmp_path / "export", "-o", tmp_path / "model.py"]
    assert init(*given, "--weights", weights) == 2 and "Use --from" in capsys.readouterr().err
    assert init(*given, "--from", weights, "--model", "solov2-light") == 2
    assert init(*given, "--from", weights) == 0
    config = read_config(tmp_path / "model.py")
    assert (config.model.type, config.load_from, config.model.backbone.init_cfg) == ("GFL", str(weights), None)


@once
def test_a_checkpoint_fills_its_own_preset_and_not_a_near_one():
    def build(name):
        return LIBRARY.detector(LIBRARY.engine.config_class()(presets.draft_of(LIBRARY, name).settings))

    models = {name: build(name) for name in ("solov2-tiny", "solov2-light", "gfl-light")}
    for name, model in models.items():
        others_first = sorted(models, key=name.__eq__)
        assert fitting.model_of("a.pth", model.state_dict(), others_first, models.get) == name

import pytest

from devtools.installed import read_config
from mmcompat import cli
from mmcompat.recipes import editing
from tests import support
from tests.cli import version1

FAMILIES = [
    (version1.detectors, "detectors"),
    (version1.htc, "htc/htc_r50_fpn_1x_coco.py"),
    (version1.solov2, "solov2"),
]


def migrated(family, shapes, folder):
    assert (
        cli.main(["migrate", str(version1.write(folder / "old.py", family, shapes)), "-o", str(folder / "new.py")]) == 0
    )
    return folder / "new.py"


def shapes_of(config):
    config = editing.plain(dict(model=config["model"]))
    editing.set_backbone_weights(config["model"], None)
    return {name: tensor.shape for name, tensor in support.build_model(config).state_dict().items()}


@pytest.mark.parametrize("family, own", FAMILIES)
def test_has_the_parameters_of_mmdets_own(family, own, shapes, tmp_path):
    assert shapes_of(read_config(migrated(family, shapes, tmp_path))) == shapes_of(support.stock(own, shapes).settings)


@pytest.mark.parametrize("family", [version1.htc, version1.solov2])
def test_trains_on_two_ranks(family, shapes, torch_home, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(torch_home))
    assert "Evaluating " in support.passes(
        support.tool("train", migrated(family, shapes, tmp_path), "--work-dir", tmp_path)
    )


def test_keeps_options_and_names_what_it_cannot(shapes, tmp_path, capsys):
    model = read_config(migrated(version1.htc, shapes, tmp_path)).model
    assert (model.test_cfg.rpn.nms.iou_threshold, model.roi_head.semantic_head.loss_seg.ignore_index) == (0.6, 254)
    said = capsys.readouterr().out
    assert all(words in said for words in ("background", "geometry", "keep_all_stages = True", "nms_post = 40"))
    for command in ("train", "check"):
        assert cli.main([command, str(tmp_path / "old.py")]) == 2 and "mmcompat migrate" in capsys.readouterr().err


def test_a_deformable_resnext_builds(shapes, tmp_path):
    old = version1.write(tmp_path / "old.py", version1.htc, shapes)
    deformable = "dcn=dict(modulated=False, groups=4, deformable_groups=1), stage_with_dcn=(0, 0, 0, 1)"
    old.write_text(f"{old.read_text()}\nmodel['backbone'].update(type='ResNeXt', groups=4, {deformable})")
    assert cli.main(["migrate", str(old), "-o", str(tmp_path / "new.py")]) == 0
    assert "backbone.layer4.0.conv2.conv_offset.weight" in shapes_of(read_config(tmp_path / "new.py"))

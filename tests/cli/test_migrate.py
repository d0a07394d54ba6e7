import pytest
import torch

from devtools.installed import read_config
from mmcompat import cli
from mmcompat.checkpoints.loading import load
from mmcompat.recipes import editing
from tests import support
from tests.cli import version1
from tests.support import without_compiled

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
@without_compiled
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


def as_in_version_1(state):
    """Names and rows as the original repositories have them."""
    names = {
        "roi_head.": "",
        "neck.rfp_": "rfp_",
        "mask_head.mask_feature_head.conv_pred.": "mask_feat_head.conv_pred.0.",
        "mask_head.mask_feature_head.": "mask_feat_head.",
        "mask_head.cls_convs.": "bbox_head.cate_convs.",
        "mask_head.kernel_convs.": "bbox_head.kernel_convs.",
        "mask_head.conv_cls.": "bbox_head.solo_cate.",
        "mask_head.conv_kernel.": "bbox_head.solo_kernel.",
    }
    for key, tensor in state.items():
        if ".fc_cls." in key or ("mask_head" in key and ".conv_logits." in key):
            tensor = torch.cat([tensor[-1:], tensor[:-1] if ".fc_cls." in key else tensor])
        today = next((name for name in names if key.startswith(name)), "")
        yield names.get(today, "") + key[len(today) :], tensor


@pytest.mark.parametrize("family", [version1.detectors, version1.solov2])
@without_compiled
def test_weights(family, shapes, tmp_path, capsys):
    config = editing.plain(dict(model=read_config(migrated(family, shapes, tmp_path)).model))
    editing.set_backbone_weights(config["model"], None)
    state = support.build_model(config).state_dict()
    old, command = dict(as_in_version_1(state)), ["migrate", str(tmp_path / "old.py"), "--weights"]
    torch.save(dict(state_dict=old), tmp_path / "old.pth")
    assert cli.main([*command, str(tmp_path / "old.pth"), "-o", str(tmp_path / "both.py")]) == 0
    both = read_config(tmp_path / "both.py")
    converted = load(both.load_from)["state_dict"]
    assert converted.keys() == state.keys() and all(converted[key].equal(state[key]) for key in state)
    if "rpn_head" in both.model:  # 1.x's first anchor on the stride of 4 is [-9, -4, 12, 7], with its far corner
        rpn = support.build_model(both).rpn_head
        assert rpn.prior_generator.base_anchors[0][0].tolist() == [-9, -4, 13, 8]
        assert both.model.roi_head.bbox_roi_extractor.roi_layer.aligned is False
    torch.save(dict(state_dict=dict(list(old.items())[1:9])), tmp_path / "other.pth")
    assert cli.main([*command, str(tmp_path / "other.pth"), "-o", str(tmp_path / "none.py")]) == 2
    assert "not a checkpoint of this config" in capsys.readouterr().err and not list(tmp_path.glob("none.*"))

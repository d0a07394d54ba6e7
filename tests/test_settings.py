import pytest

from devtools.installed import LINE, draft_over, read_config
from mmcompat import UserError, settings


@pytest.mark.parametrize(
    "given, words", [(dict(thread=2), "Did you mean 'threads'"), (dict(threads="4"), "positive"), ("x", "a dict")]
)
def test_mistakes_are_named(given, words):
    with pytest.raises(UserError, match=words):
        settings.Settings.parse(given)


@pytest.mark.patch("settings")
def test_follows_the_config_and_its_overrides(tmp_path):
    (tmp_path / "a.py").write_text("mmcompat_cfg = dict(threads=3)")
    (tmp_path / "b.py").write_text("x = 1")
    config = read_config(tmp_path / "a.py")
    assert settings.current().threads == 3
    config.merge_from_dict({"mmcompat_cfg.threads": 5})
    type(config)(dict(unrelated=1))
    type(config).fromfile(str(tmp_path / "b.py"))
    assert settings.current().threads == 5
    read_config(tmp_path / "b.py")
    assert settings.current().threads is None


def test_a_model_is_built_under_its_own_configs_settings_and_not_its_teachers(shapes, tmp_path):
    teacher = draft_over("gfl/gfl_r50_fpn_1x_coco.py")
    teacher.settings.update(mmcompat_cfg=dict(threads=7))
    student = draft_over("ld/ld_r18_gflv1_r101_fpn_coco_1x.py" if LINE == 2 else "ld/ld_r18-gflv1-r101_fpn_1x_coco.py")
    student.settings["model"].update(teacher_config=str(teacher.write(tmp_path / "teacher.py")), teacher_ckpt=None)
    student.settings.update(mmcompat_cfg=dict(threads=3))
    config = read_config(student.write(tmp_path / "student.py"))
    type(config).fromfile(str(tmp_path / "teacher.py"))
    if LINE == 2:
        from mmdet.models import DETECTORS as MODELS
    else:
        from mmdet.registry import MODELS
    MODELS.build(config.model)
    assert settings.current().threads == 3

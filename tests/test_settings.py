import pytest

from mmcompat import UserError, settings
from mmcompat.stacks.common.installed import read_config


@pytest.mark.parametrize(
    "given, words", [(dict(thread=2), "Did you mean 'threads'"), (dict(threads="4"), "positive"), ("x", "a dict")]
)
def test_mistakes_are_named(given, words):
    with pytest.raises(UserError, match=words):
        settings.Settings.parse(given)


def test_follows_the_config_and_its_overrides(tmp_path):
    (tmp_path / "a.py").write_text("mmcompat_cfg = dict(threads=3)")
    (tmp_path / "b.py").write_text("x = 1")
    config = read_config(tmp_path / "a.py")
    assert settings.current().threads == 3
    config.merge_from_dict({"mmcompat_cfg.threads": 5})
    type(config)(dict(unrelated=1))
    assert settings.current().threads == 5
    read_config(tmp_path / "b.py")
    assert settings.current().threads is None

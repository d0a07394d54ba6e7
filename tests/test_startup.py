import pytest

from tests.support import fresh


def install(folder, mmcv, refused_from, compiled):
    """The files that the hook reads, ahead of the real packages on the path."""
    for name in ("mmcv", "mmdet"):
        (folder / name).mkdir()
    (folder / "mmcv/__init__.py").touch()
    (folder / "mmcv/version.py").write_text(f"__version__ = '{mmcv}'\n")
    (folder / "mmdet/version.py").write_text("__version__ = '9.0.0'\n")
    (folder / "mmdet/__init__.py").write_text(f"mmcv_maximum_version = '{refused_from}'\n")
    if compiled:
        (folder / "mmcv/_ext.so").touch()


@pytest.mark.parametrize(
    "mmcv, refused_from, compiled, disabled, loads",
    [
        ("1.7.2", "1.8.0", True, 0, False),
        ("2.1.0", "2.2.0", True, 0, False),
        ("2.2.0", "2.2.0", True, 0, True),
        ("1.7.2", "1.8.0", False, 0, True),
        ("1.7.2", "1.8.0", False, 1, False),
    ],
)
def test_loads_the_plugin_only_where_mmdet_would_fail(tmp_path, mmcv, refused_from, compiled, disabled, loads):
    install(tmp_path, mmcv, refused_from, compiled)
    code = "import sys; assert 'mmcompat' not in sys.modules; import mmdet; print('mmcompat' in sys.modules)"
    assert fresh(code, cwd=tmp_path, env=dict(MMCOMPAT_DISABLE=disabled)).strip() == str(loads)

from tests.support import fresh


def test_a_fork_whose_version_file_names_its_distribution(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").touch()
    (tmp_path / "mmcv/version.py").write_text("from importlib.metadata import version\n__version__ = version('fork')")
    (tmp_path / "fork-2.3.6.dist-info").mkdir()
    (tmp_path / "fork-2.3.6.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: fork\nVersion: 2.3.6\n")
    code = "from mmcompat.versions import installed; print(installed('mmcv'))"
    assert fresh(code, env=dict(PYTHONPATH=tmp_path)) == "2.3.6\n"

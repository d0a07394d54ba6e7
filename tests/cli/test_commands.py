import json

import pytest

from devtools.installed import LINE, dialect
from mmcompat import cli
from tests.support import fresh, passes, python, stops, tiny


def test_train_and_test_need_no_custom_imports_and_detect_the_same(shapes, tmp_path):
    draft = tiny(shapes)  # its BatchNorm trains, so each rank gathers other statistics
    if LINE == 2:
        draft.settings["evaluation"]["jsonfile_prefix"] = str(tmp_path / "during")
    else:
        draft.settings["val_evaluator"]["outfile_prefix"] = str(tmp_path / "during")
    config = draft.write(tmp_path / "config.py", with_plugin=False)
    flags = ["--nproc", 2, "--work-dir", tmp_path / "run"]
    passes(python("-m", "mmcompat", "train", config, *flags, *dialect.seed_flags(0)))
    flags += dialect.result_file_flags(str(tmp_path / "after"))
    passes(python("-m", "mmcompat", "test", config, tmp_path / "run/epoch_1.pth", *flags))
    during, after = (json.loads((tmp_path / f"{name}.segm.json").read_text()) for name in ("during", "after"))
    assert {found["image_id"] for found in after} == {1, 2, 3}
    assert [found["score"] for found in during] == pytest.approx([found["score"] for found in after], rel=1e-4)


def test_a_mistake_in_the_ranks_gets_one_message(trained, tmp_path):
    flags = ["--nproc", 2, "--work-dir", tmp_path]
    stops(python("-m", "mmcompat", "test", trained / "config.py", "absent.pth", *flags), "absent.pth")


@pytest.mark.parametrize("text, words", [(None, "no config file"), ("x = (", "SyntaxError"), ("\nx = y", "line 2")])
def test_an_unreadable_config_is_misuse(text, words, tmp_path, capsys):
    if text:
        (tmp_path / "config.py").write_text(text)
    assert cli.main(["train", str(tmp_path / "config.py")]) == 2
    assert words in capsys.readouterr().err


def test_help_loads_no_torch():
    code = """
        import sys, contextlib
        from mmcompat import cli
        for command in cli._COMMANDS:
            with contextlib.suppress(SystemExit):
                cli.main([command.__name__.rpartition('.')[2], '--help'])
        assert 'torch' not in sys.modules
    """
    assert fresh(code).count("example:\n  mmcompat ") == len(cli._COMMANDS)


def test_doctor_is_content_here(capsys):
    assert cli.main(["doctor"]) == 0
    assert "process-group" in capsys.readouterr().out


def test_doctor_names_an_untested_version(tmp_path):
    (tmp_path / "torch-9.0.dist-info").mkdir()
    (tmp_path / "torch-9.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 9.0\n")
    code = "from mmcompat.cli.health import problems; print(next(problems()).what)"
    assert fresh(code, env=dict(PYTHONPATH=tmp_path)) == "torch 9.0 is untested\n"


def test_doctor_mends_a_node_without_libgl(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    run = python("-m", "mmcompat", "doctor", cwd=tmp_path)
    assert run.returncode == 1 and "opencv-python-headless" in run.stdout and "Traceback" not in run.stdout


def test_a_name_that_the_terminal_cannot_encode_is_spelt_out(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(dict(images=[dict(id=1, file_name="größe.jpg")])))
    run = python(
        "-m", "mmcompat", "check", tmp_path / "a.json", "--images", tmp_path, env=dict(PYTHONIOENCODING="ascii")
    )
    assert run.returncode == 1 and r"gr\xf6\xdfe.jpg" in run.stdout and "Traceback" not in run.stdout

"""Whole runs through mmdet's unedited tools."""

import fcntl
import json
import shutil
from pathlib import Path

import pytest

from devtools.installed import LINE, dialect, read_config, shipped
from mmcompat.checkpoints.loading import load
from tests import support
from tests.support import eval_flags, passes, resume_flags, scores, stops, tiny, tool, torchrun

HERE = Path(__file__).parent


@pytest.fixture
def one_stack_at_a_time():
    """DetectoRS on two ranks takes half of the machine's memory."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.usefixtures("one_stack_at_a_time")
@pytest.mark.parametrize("model", ["solov2", "detectors"])
def test_stock_config_trains_validates_and_tests(model, shapes, torch_home, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(torch_home))
    config = support.stock(model, shapes).write(tmp_path / "config.py")
    one_epoch = "runner.max_epochs=1" if LINE == 2 else "train_cfg.max_epochs=1"
    flags = ["--cfg-options", one_epoch, *dialect.seed_flags(0)] if LINE == 2 else [*dialect.seed_flags(0), one_epoch]
    output = passes(tool("train", config, "--work-dir", tmp_path, *flags, timeout=900))
    assert "torchvision://resnet50" in output and "Evaluating bbox" in output.replace("segm", "bbox")
    assert all(weight.isfinite().all() for weight in load(tmp_path / "epoch_1.pth")["state_dict"].values())
    flags = ["--work-dir", tmp_path, *eval_flags("segm")]
    assert "Evaluating " in passes(tool("test", config, tmp_path / "epoch_1.pth", *flags))
    shutil.rmtree(tmp_path)  # a gigabyte


def test_plugin_loaded_late_under_torchrun(shapes, tmp_path):
    written = read_config(tiny(shapes).write(tmp_path / "written.py"))
    written.dump(str(tmp_path / "config.py"))  # flat, since `mmdet::` needs pkg_resources or the plugin
    arguments = [tmp_path / "config.py", "--work-dir", tmp_path / "run", "--launcher", "pytorch"]
    assert scores(passes(torchrun(HERE / "late.py", shipped("tools", "train.py"), *arguments, *dialect.seed_flags(0))))
    arguments.insert(1, tmp_path / "run/epoch_1.pth")
    assert scores(passes(torchrun(HERE / "late.py", shipped("tools", "test.py"), *arguments, *eval_flags("segm"))))


@pytest.mark.patch("ddp-device", "ddp-scatter", "ddp-forward", "sampler-seed", "process-group")
def test_wrapper_against_one_process(shapes, tmp_path):
    support.on_ranks(HERE / "ranks/ddp.py", tiny(shapes).write(tmp_path / "config.py"), "nccl")


def test_two_ranks_evaluate_an_odd_count_as_one_process_does(trained, tmp_path):
    outputs = []
    for ranks in (1, 2):
        flags = [*eval_flags("segm"), *dialect.result_file_flags(f"{tmp_path}/{ranks}"), "--work-dir", tmp_path]
        outputs.append(passes(tool("test", trained / "config.py", trained / "epoch_2.pth", *flags, ranks=ranks)))
    one, two = (json.loads((tmp_path / f"{ranks}.segm.json").read_text()) for ranks in (1, 2))
    assert {found["image_id"] for found in two} == {1, 2, 3}
    assert [found["image_id"] for found in one] == [found["image_id"] for found in two]
    assert scores(outputs[0]) == scores(outputs[1]) != []


@pytest.mark.patch("cuda-defaults", "resume")
def test_iteration_based_run_resumes(shapes, tmp_path):
    draft = tiny(shapes)
    support.by_iterations(draft.settings, iterations=4, save_every=2)
    config = draft.write(tmp_path / "config.py")
    passes(tool("train", config, "--work-dir", tmp_path / "a"))
    output = passes(tool("train", config, "--work-dir", tmp_path / "b", *resume_flags(tmp_path / "a/iter_2.pth")))
    assert scores(output)
    assert [path.name for path in (tmp_path / "b").glob("iter_*")] == ["iter_4.pth"]


@pytest.mark.parametrize(
    "option, words",
    [
        ("mmcompat_cfg.thread=2", "Did you mean 'threads'"),
        ("model.neck.type=FNP", "'FNP'"),
        ("model.neck.colour=1", "colour"),
        ("load_from=nowhere.pth", "nowhere.pth"),
    ],
)
@pytest.mark.patch("model-build")
def test_a_mistake_gets_one_message(trained, tmp_path, option, words):
    stops(tool("train", trained / "config.py", "--work-dir", tmp_path, "--cfg-options", option), words)


@pytest.mark.parametrize("path", sorted((support.ROOT / f"configs/mmdet{LINE}").glob("*.py")), ids=lambda p: p.stem)
def test_shipped_config_is_mmdets_with_a_scaled_rate(path):
    config = read_config(path)
    assert config.custom_imports["imports"] == ["mmcompat"] and config.auto_scale_lr["enable"]
    assert path.stem.startswith("solov2") == (config.model.type == "SOLOv2")


@support.only_line_3
@pytest.mark.patch("train-loop-type")
def test_light_configs_contradictory_looking_loop_trains(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["train_cfg"]["by_epoch"] = True
    passes(tool("train", draft.write(tmp_path / "config.py"), "--work-dir", tmp_path, ranks=1))

"""What release 0.1.0 wrote: a JSON report, and each line's checkpoints after an epoch and at a SIGTERM."""

import json
import shutil
from pathlib import Path

import pytest

from devtools.installed import LINE
from mmcompat import Report
from mmcompat.checkpoints.loading import load
from mmcompat.recipes.shapes import draw_dataset
from tests.support import eval_flags, passes, resume_flags, tool

HERE = Path(__file__).parent


def test_a_report_opens_whole():
    document = json.loads((HERE / "report.json").read_text())
    assert json.loads(json.dumps(Report.from_json(document).to_json())) == document


@pytest.mark.parametrize("name, iterations", [("epoch_1.pth", 2), ("epoch_1_iter_3.pth", 3)])
def test_a_checkpoint_resumes_and_tests(name, iterations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_dataset(Path("data"), 4, 3)
    config, stored = HERE / f"mmdet{LINE}/config.py", HERE / f"mmdet{LINE}" / name
    Path("run").mkdir()
    shutil.copy(stored, "run")
    assert f"iter{':' * (LINE == 3)} {iterations}" in passes(
        tool("train", config, "--work-dir", "run", *resume_flags(), ranks=1)
    )
    before, after = load(stored)["meta"], load("run/epoch_2.pth")["meta"]
    assert after["iter"] == 4 and after["mmcompat"]["lineage"] == before["mmcompat"]["lineage"]
    assert "gave 100% of the weights" in passes(
        tool("test", config, stored, "--work-dir", "run", *eval_flags("segm"), ranks=1)
    )

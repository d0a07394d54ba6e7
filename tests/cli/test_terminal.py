import contextlib
import os
import pty
import subprocess
import sys

from devtools.installed import dialect, read_config
from mmcompat.cli.test import checkpoint_in
from mmcompat.training.report.history import History
from mmcompat.training.report.review import _matched
from tests.support import tiny


def on_a_terminal(*arguments):
    screen, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "mmcompat", *map(str, arguments)], b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=dict(os.environ, TERM="xterm", OMP_NUM_THREADS="1")
    ) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # its end
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert run.returncode == 0, shown.decode()
    return shown.decode()


def test_a_terminal_gets_a_few_lines_and_the_run_leaves_a_page(shapes, tmp_path):
    draft, work_dir = tiny(shapes, epochs=2), tmp_path / "<b>run"
    dialect.keep_best(draft.settings)
    config = draft.write(tmp_path / "<b>.py")
    shown = on_a_terminal("train", config, "--work-dir", work_dir, *dialect.seed_flags(0))
    assert shown.count("\n") < 40, shown
    assert all(words in shown for words in ("Fit to use", "epoch 2/2  loss", "step 8: segm_mAP", "mmcompat predict"))
    assert checkpoint_in(str(work_dir), read_config(config)) in shown
    assert "Average Precision" in (work_dir / "output.txt").read_text()
    page = (work_dir / "report.html").read_text()
    assert page.count("<polyline") == 3 and page.count("data:image/jpeg") == 6 and "&lt;b&gt;.py" in page
    assert all(f"<td>{name}</td>" in page for name in shapes.classes[:1])


def test_missed_and_false_objects_are_counted():
    def box(left, category=1, **more):
        return dict(bbox=[left, 0, 10, 10], category_id=category, **{"iscrowd": 0, "score": 0.5, **more})

    labels = [box(0), box(20), box(40), box(60, iscrowd=1)]
    reviewed = _matched(1, labels, [box(1), box(0), box(20, 2), box(60), box(61)])
    assert (reviewed.missed, reviewed.false) == (2, 2)


def test_no_step_is_best_where_all_scored_zero(tmp_path):
    history = History(tmp_path, scores=[(4, dict(segm_mAP=0.0)), (8, dict(segm_mAP=0.0))])
    assert history.best() == "It scored 0."
    history.scores.append((12, dict(segm_mAP=0.25)))
    assert history.best() == "Best at step 12: segm_mAP 0.250."

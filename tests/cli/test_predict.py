import json
import shutil

import numpy as np
from PIL import Image

from devtools.installed import dialect
from mmcompat import check_annotation_file, cli
from tests.support import eval_flags, passes, python, tool


def test_it_finds_what_test_scores_and_lists_what_it_cannot_read(trained, shapes, tmp_path):
    photos, out = shutil.copytree(shapes.val.images, tmp_path / "photos"), tmp_path / "photos/predicted"
    (photos / "more").mkdir()
    (photos / "more/broken.jpg").write_text("no picture")
    (photos / "more/empty.png").touch()
    run = python("-m", "mmcompat", "predict", trained / "config.py", trained, photos, "--out", out, "--nproc", 2)
    assert run.returncode == 1 and run.stdout.count("cannot read") == 2 and "Traceback" not in run.stdout, run.stdout
    assert check_annotation_file(str(out / "predictions.json"), str(photos)).ok
    ours = json.loads((out / "predictions.json").read_text())
    assert [each["name"] for each in ours["categories"]] == list(shapes.classes)
    assert [Image.open(out / each["file_name"]).size for each in ours["images"]] == [(128, 128)] * 3

    flags = [*eval_flags("segm"), *dialect.result_file_flags(str(tmp_path / "tested")), "--work-dir", tmp_path]
    passes(tool("test", trained / "config.py", trained / "epoch_2.pth", *flags, ranks=1))
    theirs = json.loads((tmp_path / "tested.segm.json").read_text())
    ours, theirs = (
        sorted(rows, key=lambda row: (row["image_id"], row["score"])) for rows in (ours["annotations"], theirs)
    )
    np.testing.assert_allclose(*([row["score"] for row in rows] for rows in (ours, theirs)), rtol=1e-3)
    assert ours and np.mean([a["segmentation"] == b["segmentation"] for a, b in zip(ours, theirs)]) > 0.8


def test_it_never_draws_on_the_originals(trained, shapes, capsys):
    arguments = [trained / "config.py", trained, shapes.val.images, "--out", shapes.val.images]
    assert cli.main(["predict", *map(str, arguments)]) == 2 and "would overwrite" in capsys.readouterr().err

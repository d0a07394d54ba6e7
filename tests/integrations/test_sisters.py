"""The sister libraries, which scripts/setup puts beside the stack. They are imported only in other processes."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from devtools import forked
from devtools.installed import ASIDE, LINE
from tests.support import ROOT, only_line_2, only_line_3, passes, stops, torchrun, without_compiled

pytestmark = without_compiled
PATH = dict(PYTHONPATH=str(ASIDE / "sisters"))
NARROW = "model = dict(backbone=dict(stem_channels=8, base_channels=8), {})\n"


def written(library, pattern, folder, more=""):
    passes(forked.run_script(ROOT / "devtools/zoo/sisters.py", [library, pattern, folder], [PATH]))
    (folder / "job.py").write_text(f"_base_ = 'config.py'\n{more}")
    return folder / "job.py"


def tool_of(library, name):
    return ASIDE / "sisters" / library / f".mim/tools/{name}.py"


def on_two_ranks(library, name, *arguments):
    environments = [dict(each, **PATH) for each in forked.torchrun_environment(2)]
    return forked.run_script(tool_of(library, name), [*arguments, "--launcher", "pytorch"], environments)


def findings(config):
    outcome = forked.run_command(["check", config], **PATH)
    assert "it to use: " in outcome.output, outcome.output
    return set(re.findall(r"^(?:error|warning) \[(\S+)\]", outcome.output, re.MULTILINE)) - {"schedule-misfit"}


@pytest.fixture(scope="module")
def segmentor(tmp_path_factory):
    heads = "decode_head=dict(in_channels=64, channels=8), auxiliary_head=dict(in_channels=32, channels=8)"
    return written("mmseg", "^fcn/", tmp_path_factory.mktemp("mmseg"), NARROW.format(heads))


@pytest.fixture
def changed(segmentor, tmp_path):
    """The job on a copy of its data, with maps changed and lines added."""

    def change(maps=None, more="", splits=("train", "val")):
        folder = shutil.copytree(segmentor.parent, tmp_path / str(len(list(tmp_path.iterdir()))))
        (folder / "config.py").write_text(
            (folder / "config.py").read_text().replace(str(segmentor.parent), str(folder))
        )
        for path in (path for split in splits if maps for path in folder.glob(f"{split}_maps/*.png")):
            maps(Image.open(path).copy()).save(path)
        (folder / "job.py").write_text(f"{segmentor.read_text()}{more}")
        return folder / "job.py"

    return change


@pytest.mark.patch("mmcv-version")
def test_mmseg_without_mmdet_and_with_spawned_workers(changed, tmp_path):
    """In its unedited tool, which imports the library before it reads the one line."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mmdet'] = None")
    spawning = "train_dataloader = dict(num_workers=1)\nenv_cfg = dict(mp_cfg=dict(mp_start_method='spawn'))"
    config = changed(
        lambda image: image.convert("RGB"),
        spawning if LINE == 3 else "data = dict(train_dataloader=dict(workers_per_gpu=1))\nmp_start_method = 'spawn'",
    )
    arguments = [tool_of("mmseg", "train"), config, "--work-dir", tmp_path / "run", "--launcher", "pytorch"]
    output = passes(torchrun(*arguments, env=dict(PYTHONPATH=f"{tmp_path}:{PATH['PYTHONPATH']}")))
    assert all(words in output for words in ("data checked", "perfect score", "mIoU")) and "lacks" not in output


def on_datasets(splits, option):
    pattern = "{0}_dataloader = dict(dataset=dict({1}))\n" if LINE == 3 else "{0}=dict({1}), "
    text = "".join(pattern.format(split, option) for split in splits)
    return text if LINE == 3 else f"data = dict({text})\n"


def test_mmsegs_maps_are_checked(changed):
    quick, in_white = "mmcompat_cfg = dict(trial=False)\n", lambda image: image.point(lambda value: 255 * (value > 0))
    assert findings(changed()) == set()
    assert findings(changed(in_white, quick)) == findings(changed(in_white, quick, ["val"])) == {"map-nothing-to-learn"}
    assert (
        findings(changed(in_white, "mmcompat_cfg = dict(trial=False, map_colours={'#000000': 0, '#ffffff': 1})"))
        == set()
    )
    assert findings(changed(lambda image: image.point(lambda value: 2 * value), quick)) == {"map-values"}
    assert findings(changed(lambda image: image.resize((64, 64), 0), quick, ["val"])) == {"map-size"}
    assert findings(changed(more=quick + on_datasets(["val"], "reduce_zero_label=True"))) == {"labels-shifted"}
    both = findings(changed(more=quick + on_datasets(["train", "val", "test"], "reduce_zero_label=True")))
    assert both == ({"labels-shifted"} if LINE == 2 else set())  # there the pipeline has an option of its own


def test_mmseg_scores_any_form_of_its_maps_alike(changed, tmp_path):
    def with_own_palette(image):
        painted = Image.fromarray(np.array(image))
        painted.putpalette(np.random.randint(0, 256, 768, np.uint8).tobytes())
        return painted

    outputs = [
        passes(
            on_two_ranks(
                "mmseg",
                "train",
                changed(form, "randomness = dict(seed=0)"),
                "--work-dir",
                tmp_path / f"run{n}",
                *["--seed", 0] * (LINE == 2),
            )
        )
        for n, form in enumerate((with_own_palette, lambda image: image.convert("LA")))
    ]
    first, second = (re.findall(r"(?:loss|mIoU): [\d.]+", output) for output in outputs)
    assert first == second and any("mIoU" in each for each in first)


@only_line_2
@pytest.mark.patch("dota-order", "rotated-metric", "cuda-calls")
def test_mmrotate(tmp_path):
    config = written(
        "mmrotate",
        "^rotated_retinanet/",
        tmp_path,
        NARROW.format("neck=dict(in_channels=[32, 64, 128, 256]), bbox_head=dict(stacked_convs=1)"),
    )
    output = passes(on_two_ranks("mmrotate", "train", config, "--work-dir", tmp_path / "run"))
    assert "mAP: " in output and not re.search(r"warning \[(?!schedule)", output), output
    (tmp_path / "listing.py").write_text(
        "import glob, sys; from mmrotate.datasets import DOTADataset\n"
        "stock = glob.glob; glob.glob = lambda pattern: sorted(stock(pattern), reverse=True)\n"
        "print(DOTADataset(sys.argv[1], [], classes=('circle', 'square', 'triangle')).img_ids)"
    )
    assert "['1', '2', '3']" in passes(forked.run_script(tmp_path / "listing.py", [tmp_path / "val.dota"], [PATH]))


@only_line_3
def test_mmyolo_trains_on_labels_by_name(tmp_path):
    config = written("mmyolo", "^yolox/", tmp_path)
    for path in (tmp_path / "train.json", tmp_path / "val.json"):
        coco = json.loads(path.read_text())
        path.write_text(json.dumps(dict(coco, categories=coco["categories"][::-1])))
    output = passes(on_two_ranks("mmyolo", "train", config, "--work-dir", tmp_path / "run"))
    assert "[classes-reordered]" in output and not re.search(r"warning \[(?!schedule)", output), output


@only_line_3
@pytest.mark.patch("short-evaluations")
def test_mmpretrain(tmp_path):
    config = written("mmpretrain", "^resnet/", tmp_path, NARROW.format("head=dict(in_channels=64)"))
    (tmp_path / "val.3labels.txt").write_text("1.jpg 0\n2.jpg 1\n" * 9)
    rehearsed = tmp_path / "rehearsed.py"
    saving = "dict(checkpoint=dict(_delete_=True, type='CheckpointHook', interval=1))"
    rehearsed.write_text(f"_base_ = 'job.py'\nmmcompat_rehearsal = 1\ndefault_hooks = {saving}")
    assert "accuracy/top1" in passes(on_two_ranks("mmpretrain", "train", rehearsed, "--work-dir", tmp_path / "run"))
    facts = json.loads((tmp_path / "run/rehearsal.json").read_text())
    assert (facts["val_images"], facts["evaluated"]) == (18, 8)
    (tmp_path / "train/3.jpg").unlink()
    (tmp_path / "val.3labels.txt").write_text("1.jpg 3\n2.jpg 1\n")
    assert findings(config) == {"file-missing", "label-range"}


@only_line_3
@pytest.mark.patch("xtcocotools", "imgaug")
@pytest.mark.parametrize(
    "library, pattern, score", [("mmpose", "body_2d_keypoint/simcc", "coco/AP"), ("mmocr", "dbnet/", "hmean")]
)
def test_mmpose_and_mmocr(library, pattern, score, tmp_path):
    output = passes(on_two_ranks(library, "train", written(library, pattern, tmp_path), "--work-dir", tmp_path / "run"))
    assert score in output and f"in any job of {library}" in output


def test_a_config_of_a_library_that_is_absent_or_left_out(segmentor, tmp_path):
    (tmp_path / "a.py").write_text("default_scope = 'mmseg'\nmodel = dict(decode_head={})")
    stops(forked.run_command(["train", tmp_path / "a.py"]), "needs mmseg", "not installed")
    (tmp_path / "b.py").write_text("default_scope = 'mmdet3d'")
    stops(forked.run_command(["check", tmp_path / "b.py"]), "is for mmdet3d")
    stops(
        forked.run_command(["export", segmentor, "none.pth", "-o", tmp_path / "m.onnx"], **PATH), "only mmdet's configs"
    )


@only_line_3
@pytest.mark.patch("fill-colours")
def test_textsnakes_targets(tmp_path):
    (tmp_path / "drawing.py").write_text(
        "import numpy as np; from mmocr.models.textdet.module_losses import TextSnakeModuleLoss\n"
        "word = np.array([8, 8, 56, 8, 56, 24, 8, 24], np.float32)\n"
        "assert TextSnakeModuleLoss()._generate_center_mask_attrib_maps((32, 64), [word])[1].max() == 8"
    )
    passes(forked.run_script(tmp_path / "drawing.py", [], [PATH]))


@only_line_3
def test_a_sisters_failed_import_is_named(tmp_path):
    (tmp_path / "ftfy.py").write_text("raise ImportError('No module named ftfy')")
    (tmp_path / "a.py").write_text("default_scope = 'mmseg'")
    outcome = forked.run_command(["check", tmp_path / "a.py"], PYTHONPATH=f"{tmp_path}:{PATH['PYTHONPATH']}")
    stops(outcome, "mmseg cannot be imported", "ftfy")


@only_line_3
@pytest.mark.patch("class-weights")
def test_class_weights_with_ignored_pixels(tmp_path):
    (tmp_path / "loss.py").write_text(
        "import torch; from mmseg.models.losses import CrossEntropyLoss\n"
        "scores, labels, weights = torch.randn(1, 2, 1, 3), torch.tensor([[[0, 1, 255]]]), [1.0, 3.0]\n"
        "wanted = torch.nn.functional.cross_entropy(scores, labels, torch.tensor(weights), ignore_index=255)\n"
        "assert CrossEntropyLoss(class_weight=weights)(scores, labels, ignore_index=255).allclose(wanted)"
    )
    passes(forked.run_script(tmp_path / "loss.py", [], [PATH]))

import ast
import json
import random
import shutil
import types

import pytest

from devtools.installed import LIBRARY, LINE, dialect, read_config
from devtools.zoo.formats import voc
from mmcompat import cli
from mmcompat.data import formats
from mmcompat.data.repairs import from_content
from mmcompat.interfaces import Split
from mmcompat.recipes import sizing
from mmcompat.recipes.editing import leaf_datasets
from tests.support import passes, python, tool, without_compiled

STOCK_GRIDS = [40, 36, 24, 16, 12]
# Where each split's annotations and images go.
LAYOUTS = {
    "roboflow": dict(train=("train/_annotations.coco.json", "train"), val=("valid/_annotations.coco.json", "valid")),
    "cvat": dict(
        train=("annotations/instances_Train.json", "images/Train"),
        val=("annotations/instances_Validation.json", "images/Validation"),
    ),
    "coco": dict(
        train=("annotations/instances_train2017.json", "train2017"),
        val=("annotations/instances_val2017.json", "val2017"),
    ),
    "one file": dict(train=("annotations.json", "JPEGImages")),
}


def export(folder, shapes, layout, rename=None):
    for role, (annotations, images) in layout.items():
        split = getattr(shapes, role)
        shutil.copytree(split.images, folder / images)
        with open(split.annotations) as file:
            coco = json.load(file)
        coco["categories"][0]["name"] = rename or "circle"
        (folder / annotations).parent.mkdir(exist_ok=True)
        (folder / annotations).write_text(json.dumps(coco))
    (folder / "labelme.json").write_text('{"shapes": []}')
    return folder


def init(*arguments):
    return cli.main(["init", *map(str, arguments)])


def images_of(config, name):
    plan = next(plan for plan in LIBRARY.splits(config) if plan.name == name)
    return {sample.image for sample in LIBRARY.view(plan.build()).samples()}


@pytest.mark.parametrize("name", LAYOUTS)
def test_finds_the_splits_and_leaves_the_folder_alone(name, shapes, tmp_path):
    folder = export(tmp_path / "export", shapes, LAYOUTS[name])
    before = sorted(folder.rglob("*"))
    assert init(folder, "-o", tmp_path / "config.py") == 0
    config = read_config(tmp_path / "config.py")
    train, val = images_of(config, "train"), images_of(config, "val")
    assert (len(train), len(val)) == ((6, 2) if name == "one file" else (8, 3)) and not train & val
    assert sorted(folder.rglob("*")) == before
    assert init(folder, "-o", tmp_path / "config.py") == 2


@without_compiled
def test_asks_where_the_layout_is_ambiguous(shapes, tmp_path, capsys):
    folder = export(tmp_path / "export", shapes, LAYOUTS["one file"])
    shutil.copy(folder / "annotations.json", folder / "older.json")
    assert init(folder, "-o", tmp_path / "config.py") == 2 and "--train FILE" in capsys.readouterr().err
    assert init(folder, "-o", tmp_path / "config.py", "--train", folder / "older.json", "--model", "detectors") == 0
    assert read_config(tmp_path / "config.py").model.neck.rfp_backbone.pretrained.startswith("hf://")


@pytest.mark.patch("quotes-in-configs")
@without_compiled
def test_names_and_paths_stay_text_through_training(shapes, tmp_path):
    name = 'it\'s "{{ fileDirname }}" \\ {{_base_.x}}'
    folder = export(tmp_path / "o'clock {{$HOME:x}}", shapes, LAYOUTS["coco"], rename=name)
    assert init(folder, "-o", tmp_path / "config.py", "--weights", "none", "--epochs", 1) == 0
    (dataset,) = leaf_datasets(dialect.dataset_of(read_config(tmp_path / "config.py"), "train"))
    assert (dataset if LINE == 2 else dataset["metainfo"])["classes"][0] == name
    passes(tool("train", tmp_path / "config.py", "--work-dir", tmp_path / "run"))


def test_rehearsal_reports_and_leaves_no_work_dir(trained, tmp_path):
    output = passes(
        python("-m", "mmcompat", "rehearse", trained / "config.py", "--nproc", 2, "--steps", 3, cwd=tmp_path)
    )
    assert all(words in output for words in ("Peak memory a rank", "for 4 steps", "--nproc"))
    assert list(tmp_path.iterdir()) == []


def one_object(side, width=512, height=384):
    boxes = [dict(id=1, image_id=1, category_id=1, bbox=[0, 0, side, side])]
    images = [dict(id=1, file_name="a.jpg", width=width, height=height)]
    return from_content("a.json", dict(images=images, annotations=boxes, categories=[dict(id=1, name="a")]))


@pytest.mark.parametrize("side, grids", [(100, [20, 18, 12, 8, 6]), (32, [32, 29, 19, 13, 10]), (8, STOCK_GRIDS)])
def test_grids_stay_fine_enough_for_the_small_objects(side, grids):
    assert sizing.grids(one_object(side), STOCK_GRIDS) == grids


@pytest.mark.parametrize("width, height", [(1000, 1000), (1200, 900), (900, 1200), (2000, 500)])
def test_small_objects_keep_their_pixels_in_images_of_any_shape(width, height):
    factor = sizing.image_factor(one_object(48, width, height), [1333, 800])
    resized_by = min(1333 * factor / max(width, height), 800 * factor / min(width, height))
    assert 48 * resized_by == pytest.approx(24)
    assert sizing.image_factor(one_object(48, width, height), [1333, 800], on_cpu=False) == 1


@pytest.mark.parametrize("has_avx512, budget", [(True, 3.6e8), (False, 2.4e8)])
def test_a_quick_schedule_spends_one_budget_on_any_dataset(has_avx512, budget):
    draw = random.Random(0)
    for _ in range(200):
        images, pixels = draw.randint(100, 260), draw.randint(60_000, 120_000)
        epochs = sizing.quick_epochs(images, 4, 2, pixels, has_avx512)
        assert epochs * images * pixels == pytest.approx(budget, rel=0.2)
        assert epochs % sizing.schedule(images, 4, epochs).evaluate_every == 0
    assert [sizing.quick_epochs(images, 4, 2, 1e5, has_avx512) for images in (14, 100_000)] == [120, 6]
    assert not sizing.too_short(sizing.quick_epochs(50, 4, 2, 1e6, has_avx512), 50, 4)


@without_compiled
@pytest.mark.parametrize("flags, frozen", [([], 2), (["--weights", "none"], 1)])
def test_only_a_pretrained_backbone_is_held_back(flags, frozen, shapes, tmp_path):
    assert init(export(tmp_path / "export", shapes, LAYOUTS["coco"]), "-o", tmp_path / "config.py", *flags) == 0
    config = read_config(tmp_path / "config.py")
    assert config.model.backbone.frozen_stages == frozen
    assert ("paramwise_cfg" in (config.optimizer if LINE == 2 else config.optim_wrapper)) == (not flags)


def test_yolox_keeps_its_objects_and_most_epochs_of_mosaic(shapes, tmp_path):
    name = "yolox/yolox_s_8x8_300e_coco.py" if LINE == 2 else "yolox/yolox_s_8xb8-300e_coco.py"
    folder = export(tmp_path / "export", shapes, LAYOUTS["coco"])
    assert init(folder, "-o", tmp_path / "config.py", "--model", name, "--epochs", 40) == 0
    config = read_config(tmp_path / "config.py")
    samples = map(LIBRARY.splits(config)[0].build().__getitem__, range(8))
    assert sum(len(s["gt_bboxes"].data if LINE == 2 else s["data_samples"].gt_instances) for s in samples) > 8
    assert config.custom_hooks[0].num_last_epochs == 2
    assert LINE == 3 or (config.model.input_size, config.model.random_size_range) == ((128, 128), (3, 5))


def test_a_new_format_needs_only_its_module(shapes, tmp_path, monkeypatch):
    def read(path, image_folder=None):
        with open(path) as file:
            return from_content(path, ast.literal_eval(file.read()), image_folder)

    own = types.SimpleNamespace(detect=lambda folder: folder.glob("*.literal"), read=read)
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, own))
    shutil.copytree(shapes.train.images, tmp_path / "export/images")
    shutil.copy(shapes.train.annotations, tmp_path / "export/labels.literal")
    assert init(tmp_path / "export", "-o", tmp_path / "config.py") == 0
    assert len(images_of(read_config(tmp_path / "config.py"), "train")) == 6


def test_a_folder_in_vocs_format(shapes, tmp_path):
    _, root = voc(
        Split(
            shutil.copy(shapes.train.annotations, tmp_path), str(shutil.copytree(shapes.train.images, tmp_path / "a"))
        ),
        shapes.classes,
    )
    assert init(root, "-o", tmp_path / "config.py", "--model", "retinanet/retinanet_r18_fpn_1x_coco.py") == 0
    assert len(images_of(read_config(tmp_path / "config.py"), "train")) == 6

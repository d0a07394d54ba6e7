"""The codes that test_checks.py does not reach, verdicts on whole files, and dataset classes of the user's own."""

import json
import shutil
import sys

import pytest
from PIL import Image

import mmcompat
from devtools.installed import LINE
from mmcompat.findings import CODES
from mmcompat.validation import inspection
from tests.datasets import Case
from tests.support import ROOT, only_line_3
from tests.validation.test_checks import first


def turned(size, orientation):
    def change(case):
        exif = Image.Exif()
        exif[0x0112] = orientation
        case.change_image("train/1.jpg", lambda image: image.resize(size), exif=exif)
        case.train["images"][0].update(width=size[0], height=size[1])

    return change


def under_two_parents(case):
    case.train["categories"][0]["supercategory"] = "round"
    case.train["categories"].append(dict(id=9, name="circle", supercategory="flat"))
    first(case)["category_id"] = 9


FOUND = [
    ("class-ambiguous", "error", under_two_parents),
    ("class-empty", "warning", lambda case: [row.update(category_id=1) for row in case.train["annotations"]]),
    ("image-entry", "error", lambda case: case.train["images"].append(dict(id=50))),
    ("category-entry", "error", lambda case: case.train["categories"].append(dict(id=1, name="oval"))),
    ("annotation-entry", "error", lambda case: first(case).update(iscrowd="perhaps")),
    ("box-dropped", "warning", lambda case: first(case).update(bbox=[0, 0, 1, 0.1])),
    ("box-off-mask", "warning", lambda case: first(case).update(bbox=[*first(case)["bbox"][:2], 1, 1])),
    ("mask-degenerate", "warning", lambda case: first(case).update(segmentation=[[1, 2, 3, 4]])),
    ("exif-unsettled", "warning", turned((64, 64), 3)),
    ("split-overlap", "warning", lambda case: shutil.copy(case.folder / "train/1.jpg", case.folder / "val/1.jpg")),
    ("annotation-ids", "note", lambda case: first(case).update(id=0)),
    ("id-types", "note", lambda case: first(case).update(image_id="1")),
    ("fields-filled", "note", lambda case: first(case).pop("area")),
    ("field-types", "note", lambda case: first(case).update(iscrowd="0")),
    ("entries-repeated", "note", lambda case: case.train["images"].append(case.train["images"][0])),
    ("paths", "note", lambda case: case.train["images"][0].update(file_name="1.JPG")),
    ("polygons", "note", lambda case: first(case)["segmentation"].append([1, 2])),
    ("class-names", "note", lambda case: case.train["categories"][0].update(name="Circle")),
    ("classes-merged", "note", lambda case: case.train["categories"].append(dict(id=9, name="circle"))),
    ("classes-reordered", "note", lambda case: case.train["categories"].reverse()),
    ("exif-ignored", "note", turned((64, 96), 6)),
]


@pytest.mark.parametrize("code, severity, change", FOUND, ids=[row[0] for row in FOUND])
def test_is_found(code, severity, change, tmp_path):
    case = Case(tmp_path)
    change(case)
    assert code in case.codes(severity) and (severity == "error" or case.check().ok)


@pytest.mark.parametrize("code, colour", [("map-colours", (9, 0, 0)), ("map-formats", (1, 1, 1))])
def test_maps(code, colour, tmp_path):
    case = Case(tmp_path, "detectors")
    case.change_image("train_maps/1.png", lambda image: Image.new("RGB", image.size, colour))
    assert code in {finding.code for finding in case.check().findings}


def test_an_image_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_PIXELS", 100)
    assert Case(tmp_path).codes("error") == {"file-too-large"}


@only_line_3
def test_the_metrics_file_is_not_the_datasets(tmp_path):
    case = Case(tmp_path)
    (tmp_path / "other.json").write_text(json.dumps(dict(case.val, images=case.val["images"][:1], annotations=[])))
    case.settings["val_evaluator"]["ann_file"] = str(tmp_path / "other.json")
    assert "metric-mismatch" in case.codes("error")


def test_voc_corners_and_panoptic_files(tmp_path):
    from mmcompat.data.formats.voc import VocReader
    from mmcompat.data.repairs import from_content
    from mmcompat.validation.classes import check_classes
    from mmcompat.validation.inputs import CheckedDataset, ModelFacts
    from mmcompat.validation.report import Summary
    from tests.data.formats.test_voc import OBJECT

    (tmp_path / "a.xml").write_text(f"<annotation>{OBJECT.format('dog', 0, 20, 3)}</annotation>")
    reader = VocReader("list", ["dog"], str(tmp_path), str(tmp_path))
    reader.parse(str(tmp_path / "a.xml"))
    assert "box-inverted" in {entry.code for entry in reader.finish().whole_file_entries()}

    categories = [dict(id=1, name="sky", isthing=0), dict(id=2, name="car", isthing=1)]
    segments = [dict(id=7, category_id=1, bbox=[0, 0, 4, 4]) for _ in range(2)]
    rows, images = [dict(image_id=1, segments_info=segments)], [dict(id=1, file_name="a.jpg", width=8, height=8)]
    table = from_content("a.json", dict(images=images, annotations=rows, categories=categories))
    found = check_classes(
        [CheckedDataset("val", table, ["sky", "car"], [])], [Summary("val", "", [], [], [])], ModelFacts()
    )
    assert {"panoptic-ids", "class-order"} <= {entry.code for entry in (*table.entries, *found)}


def test_every_code_has_a_test():
    text = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert [code for code in CODES if f'"{code}"' not in text] == []


def alone(tmp_path, boxes, size=(640, 480), **fields):
    rows = [dict(id=n, image_id=1, category_id=1, bbox=box, **fields) for n, box in enumerate(boxes, 1)]
    images, path = [dict(id=1, file_name="a.jpg", width=size[0], height=size[1])], tmp_path / "a.json"
    path.write_text(json.dumps(dict(images=images, annotations=rows, categories=[dict(id=1, name="a")])))
    return {found.code for found in mmcompat.check_annotation_file(str(path)).findings if found.severity == "error"}


def test_a_verdict_on_a_file_needs_evidence_from_the_file(tmp_path):
    assert alone(tmp_path, [[5, 0, 5990, 400]], (6000, 400), area=5990 * 400) == set()
    assert alone(tmp_path, [[0, 0, 1, 0.1], [0.5, 0, 0.5, 1], [9, 9, 50, 50]]) == set()
    assert alone(tmp_path, [[0.1, 0.2, 0.5, 0.5]]) == {"box-normalised"}
    outline = [[500, 10, 600, 10, 600, 90, 500, 90]]
    assert alone(tmp_path, [[300 + n, 300, 400, 400] for n in range(5)], segmentation=outline) == {"box-off-mask"}
    loose, tight = [[20, 20, 100, 100]], [[20, 20, 80, 80]] * 9
    assert alone(tmp_path, loose + tight, segmentation=[[20, 20, 100, 20, 100, 100, 20, 100]]) == set()


OWN = """
import numpy as np
from mmdet import datasets
from {registries} import DATASETS, {transforms} as TRANSFORMS
import helper

@DATASETS.register_module(force=True)
class Rows(datasets.{base}):
    def load_annotations(self, _):
        found = dict(bboxes=np.float32([[1, 1, 9, 9]] * 3), labels=np.arange(3))
        return [dict(filename="1.jpg", width=64, height=64, ann=found)] * 2

    def load_data_list(self):
        found = [dict(bbox=[1, 1, 9, 9], bbox_label=label, ignore_flag=0) for label in range(3)]
        path = self.data_prefix["img"] + "1.jpg"
        return [dict(img_path=path, img_id=n, width=64, height=64, instances=found) for n in (1, 2)]

@DATASETS.register_module(force=True)
class Opaque(list):
    def __init__(self, **_):
        super().__init__([dict(number=1)])

@TRANSFORMS.register_module(force=True)
class Helped:
    def __call__(self, results):
        return helper.change(results)
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Writes a helper, and imports the user's module afresh."""
    names = (
        ("mmdet.datasets", "PIPELINES", "CustomDataset")
        if LINE == 2
        else ("mmdet.registry", "TRANSFORMS", "BaseDetDataset")
    )
    (tmp_path / "own.py").write_text(OWN.format(**dict(zip(("registries", "transforms", "base"), names))))
    monkeypatch.syspath_prepend(tmp_path)

    def load(change="results"):
        (tmp_path / "helper.py").write_text(f"def change(results): return {change}")
        for name in ("own", "helper"):
            sys.modules.pop(name, None)
        __import__("own")

    return load


def test_a_dataset_class_of_the_users_own_is_counted_or_said_not_to_be(own_code, tmp_path):
    own_code()
    case = Case(tmp_path, "retinanet/retinanet_r18_fpn_1x_coco.py")
    case.split("train")["type"] = "Rows"
    summary = case.check().summaries[0]
    assert summary.funnel[-1][1:] == (2, 6) and [count for _, count in summary.class_counts] == [2, 2, 2]
    case.split("train")["type"] = "Opaque"
    assert "not-checked" in case.codes("warning")


def test_the_cache_sees_a_change_in_a_transforms_code(own_code, tmp_path):
    own_code()
    case = Case(tmp_path)
    case.split("train")["pipeline"].insert(2, dict(type="Helped"))
    case.config()
    assert case.check().ok
    own_code("results['absent']")
    assert "sample-fails" in case.codes("error")

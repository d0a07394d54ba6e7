"""One dataset gives the same boxes, masks and classes in every format."""

import json
import re

import numpy as np
import pytest
from pycocotools.coco import COCO

from mmcompat import UserError, check_annotation_file
from mmcompat.data.formats import labelme, yolo
from mmcompat.recipes.exports import find_sources
from tests.data.formats import exporters
from tests.data.formats.exporters import WITH_BOXES, WITH_MASKS, put


@pytest.mark.parametrize("export", WITH_MASKS + WITH_BOXES, ids=lambda export: export.__name__)
def test_the_same_objects(export, shapes, tmp_path):
    export(shapes, tmp_path)
    sources = find_sources(tmp_path, {}, None)
    assert sources.keys() == {"train", "val"}
    for role, source in sources.items():
        assert check_annotation_file(source.table.source, str(source.images)).ok
        coco = COCO()
        coco.dataset = json.loads(json.dumps(source.table.content))
        coco.createIndex()
        by_number = {re.search(r"\d+", image["file_name"]).group(): image for image in coco.imgs.values()}
        wanted = list(exporters.images_of(getattr(shapes, role)))
        assert len(coco.imgs) == len(wanted)
        for number, _, _, objects in wanted:
            assert (source.images / by_number[number]["file_name"]).is_file()
            rows = coco.imgToAnns[by_number[number]["id"]]
            assert len(rows) == len(objects)
            for row, (label, original, mask) in zip(rows, objects):
                name = "object" if export is exporters.numbered_masks else shapes.classes[label]
                assert coco.cats[row["category_id"]]["name"] == name
                is_drawn = isinstance(row.get("segmentation"), dict)  # whose box is that of its pixels
                assert row["bbox"] == pytest.approx(original["bbox"], abs=3 if is_drawn else 0.02)
                assert ("segmentation" in row) == (export in WITH_MASKS)
                assert export in WITH_BOXES or np.sum(coco.annToMask(row) != mask) <= 2


def one_yolo_file(shapes, folder, text, names="names: [no, 1]"):
    put(folder / "a.jpg", next(exporters.images_of(shapes.train))[1])
    put(folder / "a.txt", text)
    put(folder / "data.yaml", names)
    return yolo.read(str(folder))


@pytest.mark.parametrize(
    "line", ["0 .5 .5 .5 .25", "0.0\t5e-1 0.5 0.5 0.25 0.93 ", "0 0,5 0,5 0,5 0,25", "0,0.5,0.5,0.5,0.25"]
)
def test_yolo_lines_as_people_write_them(line, shapes, tmp_path):
    table = one_yolo_file(shapes, tmp_path, line)
    assert list(yolo.detect(tmp_path)) and table.names_in_file == ["no", "1"] and not table.entries
    assert np.divide(table.instances[0]["bbox"], table.images[0]["width"]).tolist() == [0.25, 0.375, 0.5, 0.25]


@pytest.mark.parametrize(
    "line, words",
    [
        ("2 .5 .5 .5 .5", "count from 0"),
        ("0 50 50 20 20", "shares"),
        ("0 .5 .5 .5", "not a class"),
        ("a 1 1 1 1", "not a class"),
    ],
)
def test_a_wrong_yolo_line_is_named(line, words, shapes, tmp_path):
    (entry,) = one_yolo_file(shapes, tmp_path, f"0 .5 .5 .5 .5\n{line}").entries
    assert entry.file.endswith("a.txt:2") and words in entry.note


def test_an_object_without_a_name_makes_no_class(shapes, tmp_path):
    unnamed = [dict(label=label, shape_type="rectangle", points=[[3, 2], [9, 9]]) for label in (None, " ")]
    put(tmp_path / "a.json", json.dumps(dict(shapes=unnamed, imageWidth=99, imageHeight=99)))
    tables = labelme.read(str(tmp_path)), one_yolo_file(shapes, tmp_path, "0 .5 .5 .5 .5", "names: ['', b]")
    assert [[entry.code for entry in table.entries] for table in tables] == [["annotation-entry"] * n for n in (2, 1)]
    assert not any(table.instances for table in tables)


def test_two_lists_of_classes_have_to_agree(shapes, tmp_path):
    put(tmp_path / "classes.txt", "1\nno")
    with pytest.raises(UserError, match="list other classes"):
        one_yolo_file(shapes, tmp_path, "0 .5 .5 .5 .5")


@pytest.mark.parametrize(
    "place, paths, names",
    [
        ("datasets", "train: ./pets/images/train", ["cat"]),
        (".", "path: D:\\work\\pets\ntrain: train.txt", ["cat"]),
        (".", "path: ../datasets/pets\ntrain: images/train", ["cat"]),
        (".", "path: pets/older\ntrain: images/train", ["0"]),
        ("datasets", "train: birds/images/train", ["0"]),
    ],
)
def test_a_yaml_above_the_export_counts_if_it_names_the_export(place, paths, names, shapes, tmp_path):
    put(tmp_path / "datasets/pets/images/train/a.jpg", next(exporters.images_of(shapes.train))[1])
    put(tmp_path / "datasets/pets/labels/train/a.txt", "0 .5 .5 .5 .5")
    put(tmp_path / place / "data.yaml", f"{paths}\nnames: [cat]")
    put(tmp_path / place / "template.yaml", "{{ not: [yaml")
    assert yolo.read(str(tmp_path / "datasets/pets/labels/train")).names_in_file == names


def test_labelmes_groups_rectangles_and_circles(tmp_path):
    shapes = [
        dict(label="a", shape_type="rectangle", points=[[30, 20], [10, 5]], group_id=1),
        dict(label="a", shape_type="circle", points=[[50, 50], [53, 54]], group_id=1),
        dict(label="a", shape_type="line", points=[[0, 0], [9, 9]]),
    ]
    put(tmp_path / "a.json", json.dumps(dict(shapes=shapes, imagePath="a.jpg", imageWidth=99, imageHeight=99)))
    table = labelme.read(str(tmp_path))
    (row,) = table.instances
    assert row["bbox"] == pytest.approx([10, 5, 45, 50]) and len(row["segmentation"]) == 2
    assert [entry.code for entry in table.entries] == ["shapes-left-out"]


def test_masks_that_do_not_tell_objects_apart_are_refused(shapes, tmp_path):
    exporters.numbered_masks(shapes, tmp_path, largest=1)
    with pytest.raises(UserError, match="semantic map"):
        find_sources(tmp_path, {}, None)

"""Files with one right reading load and score as the clean one does."""

import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

import mmcompat
from devtools.installed import LINE
from tests.datasets import Case, assert_same_samples, score, truth

CHANGES = {}


def change(function):
    CHANGES[function.__name__] = function


def for_rows(table, name, edit):
    CHANGES[name] = lambda case: [edit(row) for row in case.every(table)]


for_rows("annotations", "ids from zero", lambda row: row.update(id=row["id"] - 1))
for_rows("annotations", "ids repeated", lambda row: row.update(id=1))
for_rows("annotations", "ids as text", lambda row: row.update(id=f"a{row['id']}"))
for_rows("annotations", "fields absent", lambda row: [row.pop(key) for key in ("id", "area", "iscrowd", "bbox")])
for_rows("annotations", "area zero", lambda row: row.update(area=0))
for_rows("annotations", "flags as text", lambda row: row.update(iscrowd="0", ignore="false"))
for_rows("annotations", "numbers as text", lambda row: row.update(bbox=list(map(str, row["bbox"])), area="9"))
for_rows(
    "annotations",
    "references",
    lambda row: row.update(image_id=str(row["image_id"]), category_id=1.0 * row["category_id"]),
)
for_rows("annotations", "flat polygon", lambda row: row.update(segmentation=row["segmentation"][0]))
for_rows("annotations", "polygon too deep", lambda row: row.update(segmentation=[row["segmentation"]]))
for_rows(
    "annotations", "points", lambda row: row.update(segmentation=np.reshape(row["segmentation"], (1, -1, 2)).tolist())
)
for_rows("annotations", "stray parts", lambda row: row.update(segmentation=[[1, 2, 3, 4], [], *row["segmentation"]]))
for_rows("images", "ids of images as text", lambda row: row.update(id=f"00{row['id']}"))
for_rows("images", "sizes absent", lambda row: [row.pop("width"), row.update(height=None)])
for_rows("images", "sizes as text", lambda row: row.update(width="64", height=64.0))
for_rows("images", "windows path", lambda row: row.update(file_name="C:\\data\\" + row["file_name"].upper()))
for_rows("images", "dot path", lambda row: row.update(file_name=".\\" + row["file_name"]))
for_rows("categories", "ids of categories as text", lambda row: row.update(id=str(row["id"])))
for_rows("categories", "case and spaces", lambda row: row.update(name=f" {row['name'].upper()}\u00a0"))


@change
def other_order_and_no_info(case):
    case.train["categories"].reverse()
    case.val["categories"].append(case.val["categories"].pop(0))
    del case.val["info"]


@change
def unused_parent_and_background(case):
    for coco in (case.train, case.val):
        coco["categories"][:0] = [dict(id=0, name="square", supercategory="none"), dict(id=9, name="_background_")]


@change
def one_name_under_two_ids(case):
    for coco in (case.train, case.val):
        coco["categories"] += [dict(row, id=row["id"] + 10) for row in coco["categories"]]
        for row in coco["annotations"][::2]:
            row["category_id"] += 10


@change
def unicode_forms(case):
    case.set_classes(("circle", "carré", "triangle"))
    for coco in (case.train, case.val):
        coco["categories"][1]["name"] = unicodedata.normalize("NFD", "carré")


@change
def utf_16(case):
    case.encode = lambda coco: json.dumps(coco, indent=1).replace("\n", "\r\n").encode("utf-16")


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.patch("coco-read", "coco-metric", "labels-by-name")
def test_loads_and_scores_as_the_clean_file(name, tmp_path):
    case = Case(tmp_path)
    clean, predictions = case.loaded(), truth(case.val)
    CHANGES[name](case)
    assert_same_samples(case.loaded(), clean)
    assert score(case.dataset("val"), case.settings.get("val_evaluator"), predictions) == 1
    assert {finding.severity for finding in case.check().findings} == (set() if name == "utf_16" else {"note"})


def test_clean_data_is_as_stock_reads_it(tmp_path):
    case = Case(tmp_path, "detectors")
    ours = case.loaded()
    mmcompat.undo()
    try:
        theirs = case.loaded()
    finally:
        mmcompat.apply()
    assert_same_samples(ours, theirs)
    assert [part.dtype for part in ours[0]] == [part.dtype for part in theirs[0]]
    assert case.check().findings == []


@pytest.mark.patch("classwise-order")
def test_results_keep_the_users_ids_and_classwise_scores_their_names(tmp_path, capsys):
    case = Case(tmp_path)
    predictions = [(boxes[labels == 0], labels[labels == 0]) for boxes, labels in truth(case.val)]
    for row in case.val["categories"]:
        row["id"] = 50 - row["id"]
    for row in case.val["annotations"]:
        row.update(category_id=50 - row["category_id"])
    dataset = case.dataset("val")
    score(dataset, case.settings.get("val_evaluator"), predictions, str(tmp_path / "results"))
    assert {row["category_id"] for row in json.loads((tmp_path / "results.bbox.json").read_text())} == {49}
    import mmdet

    module = mmdet.datasets.coco if LINE == 2 else mmdet.evaluation.metrics.coco_metric
    index = module.COCO(str(tmp_path / "val.json"))
    evaluation = module.COCOeval(index, index.loadRes(str(tmp_path / "results.bbox.json")), "bbox")
    evaluation.params.catIds = [49, 48, 47]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval["precision"][:, :, 0, 0, -1].mean() == pytest.approx(1)


@pytest.mark.parametrize("labelled_turned", [False, True])
@pytest.mark.patch("exif")
def test_the_declared_size_settles_exif_rotation(tmp_path, labelled_turned):
    case = Case(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 6
    case.change_image("train/1.jpg", lambda image: image.resize((64, 96)), exif=exif)
    size = (96, 64) if labelled_turned else (64, 96)
    case.train["images"][0].update(width=size[0], height=size[1])
    assert case.loaded()[0][0].shape[:2] == size[::-1]
    assert not case.codes("error")


@pytest.mark.patch("dataset-build")
def test_building_alone_stops_at_a_misspelt_class(tmp_path):
    case = Case(tmp_path)
    case.set_classes(("circle", "sqare", "triangle"))
    with pytest.raises(mmcompat.UserError, match="did you mean the file's 'square'"):
        case.dataset()


@pytest.mark.skipif(LINE == 2, reason="2.x builds a panoptic dataset only with panopticapi, which is not on PyPI")
def test_panoptic_goes_by_name_and_by_its_own_file_names(tmp_path):
    from mmdet.datasets import CocoPanopticDataset

    segments = [dict(id="7", category_id=2, bbox=[0, 0, 4, 4]), dict(id=8, category_id=5, bbox=[4, 4, 4, 4])]
    coco = dict(
        images=[dict(id=1, file_name="jpg\\a.jpeg", width=8, height=8)],
        annotations=[dict(image_id="1", file_name="other.png", segments_info=segments)],
        categories=[dict(id=5, name="Sky", isthing=0), dict(id=2, name="car", isthing=1)],
    )
    (tmp_path / "a.json").write_text(json.dumps(coco))
    (tmp_path / "other.png").touch()
    prefix = dict(img=str(tmp_path), seg=str(tmp_path))
    info = CocoPanopticDataset(str(tmp_path / "a.json"), dict(classes=("car", "sky")), "", prefix).get_data_info(0)
    assert [(part["id"], part["category"]) for part in info["segments_info"]] == [(7, 0), (8, 1)]
    assert info["seg_map_path"].endswith("other.png")


@pytest.mark.parametrize(
    "name, stated_in", [("a.webp", "exif"), ("a.tif", "exif"), ("a.png", "exif"), ("a.jpg", "xmp")]
)
@pytest.mark.parametrize("declared", [(64, 96), (96, 64), None])
def test_check_and_the_loader_agree_on_rotation(name, stated_in, declared, tmp_path):
    case, exif, path = Case(tmp_path), Image.Exif(), tmp_path / "train" / name
    exif[0x0112] = 6
    Image.new("RGB", (64, 96)).save(path, **dict(exif=exif) if stated_in == "exif" else {})
    if stated_in == "xmp":
        packet, content = b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="6"/>', path.read_bytes()
        path.write_bytes(content[:2] + b"\xff\xe1" + (len(packet) + 2).to_bytes(2, "big") + packet + content[2:])
    case.train["images"][0].update(zip(("width", "height"), declared or (None, None)), file_name=name)
    loaded = case.loaded()[0][0].shape[1::-1]
    assert (declared in (loaded, None)) == ("image-size" not in case.codes("error"))

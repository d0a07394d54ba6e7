import numpy as np
import pytest
from PIL import Image

import mmcompat
from devtools.installed import LINE

OBJECT = "<object><name>{}</name><difficult>{}</difficult><bndbox><xmin>{}</xmin><ymin>5</ymin><xmax>{}</xmax><ymax>30</ymax></bndbox></object>"  # noqa: E501


def boxes_of(folder, objects, size="<size><width>64</width><height>48</height></size>", image="a.jpg", listed="a\n"):
    for name in ("Annotations", "JPEGImages"):
        (folder / name).mkdir(parents=True)
    (folder / "Annotations/a.xml").write_text(f"<annotation>{size}{objects}</annotation>", "utf-8-sig")
    (folder / "split.txt").write_bytes(listed.encode())
    Image.new("RGB", (64, 48)).save(folder / "JPEGImages" / image)
    from mmdet.datasets import VOCDataset

    steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
    if LINE == 2:
        place = dict(img_prefix=str(folder), classes=("cat", "dog"))
    else:
        from mmengine import init_default_scope

        init_default_scope("mmdet")
        place = dict(
            data_prefix=dict(sub_data_root=str(folder), img="left/by/a/coco/base"),
            metainfo=dict(classes=("cat", "dog")),
        )
    (sample,) = VOCDataset(ann_file=str(folder / "split.txt"), pipeline=steps, **place)
    boxes = np.asarray(getattr(sample["gt_bboxes"], "tensor", sample["gt_bboxes"]))
    return boxes.tolist(), list(sample["gt_labels" if LINE == 2 else "gt_bboxes_labels"]), sample["img"].shape


@pytest.mark.parametrize(
    "objects, options",
    [
        (OBJECT.format("dog", 0, 3, 20), {}),
        (OBJECT.format("\n  Dog ", "Unspecified", 20, "3.0"), {}),
        (OBJECT.format("dog", "", 3, 20) + OBJECT.format("bird", 0, 1, 9), dict(size="<size><width>0</width></size>")),
        (OBJECT.format("dog", 0, 3, 20), dict(image="a.PNG", listed="\ufeffa.png \r\n\r\n")),
    ],
)
@pytest.mark.patch("voc-read", "voc-year")
def test_one_right_reading(tmp_path, objects, options):
    assert boxes_of(tmp_path, objects, **options) == ([[2, 4, 19, 29]], [1], (48, 64, 3))


@pytest.mark.parametrize(
    "objects, words",
    [(OBJECT.format("dog", 0, "3,5", 20), "3,5"), ("<object>", "a.xml"), (OBJECT.format("dogs", 0, 1, 9), "dogs")],
)
def test_the_rest_stops(tmp_path, objects, words):
    with pytest.raises(mmcompat.UserError, match=words):
        boxes_of(tmp_path, objects)

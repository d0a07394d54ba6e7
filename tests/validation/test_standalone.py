"""The faults that stop other trainers, without mmdet."""

import json

import numpy as np
import pytest
from PIL import Image

import mmcompat
from tests.support import fresh


def keypoint_records(folder):
    Image.new("RGB", (40, 30)).save(folder / "a.jpg")
    Image.new("RGB", (40, 30), "red").save(folder / "b.jpg")

    def record(name, visible):
        annotation = dict(bbox=[2, 2, 20, 20], bbox_mode=0, category_id=0, keypoints=[5, 5, visible, 9, 9, 0])
        return dict(file_name=str(folder / name), width=40, height=30, annotations=[annotation])

    return [record("a.jpg", 2)] * 5 + [record("b.jpg", 0)]


def keypoint_mapper(record):
    """As detectron2's mappers do, it returns None for a sample that it cannot use."""
    return record if any(record["annotations"][0]["keypoints"][2::3]) else None


def test_a_rejected_keypoint_sample(tmp_path):
    records = keypoint_records(tmp_path)
    with pytest.raises(TypeError):
        [keypoint_mapper(record)["width"] for record in records]
    (finding,) = mmcompat.check_dataset_dicts(records, keypoint_mapper, workers=2).findings
    assert (finding.code, finding.count) == ("sample-rejected", 1) and "b.jpg" in str(finding)
    assert [sample["width"] for sample in mmcompat.RetryingDataset(records, keypoint_mapper)] == [40] * 6


def test_dataset_dicts_get_the_usual_findings(tmp_path):
    records = keypoint_records(tmp_path)[-2:]
    records[0]["annotations"][0].update(keypoints=np.array([1, 1, 3.0, 1, 1, 0]))
    records[1].update(width=80, annotations=[dict(bbox=[0.1, 0.1, 0.5, 0.5], bbox_mode=0, category_id=1)] * 2)
    report = mmcompat.check_dataset_dicts(records, classes=["person", "dog"])
    assert {f.code for f in report.findings if f.severity == "error"} == {"keypoints", "image-size", "box-normalised"}


class Latents:
    """BasicSR's pairs, with a latent for each image in two views."""

    names = [f"{number:06}" for number in range(355, 362)]
    table = {
        view: dict.fromkeys(["000355", "000356", "000357", "000358", "000360", "361"]) for view in ("orig", "hflip")
    }

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return [self.table["orig"][self.names[index]]]


def test_an_image_missing_from_a_table_of_latents():
    with pytest.raises(KeyError, match="000359"):
        list(Latents())
    (finding,) = mmcompat.check_dataset(Latents(), workers=2).findings
    assert (finding.code, finding.count, len(finding.places)) == ("sample-fails", 2, 1) and "000359" in str(finding)
    (finding,) = mmcompat.check_names(Latents.names, Latents.table).findings
    assert finding.count == 4 and "table['hflip']: no entry for '000361'; it has '361'" in str(finding)


def test_panoptic_ids_against_the_png(tmp_path):
    from mmcompat.data.classes import choose_classes
    from mmcompat.data.formats import coco
    from mmcompat.validation.checks import check_datasets
    from mmcompat.validation.files import WorkShare
    from mmcompat.validation.inputs import CheckedDataset, ModelFacts, Sample

    Image.new("RGB", (8, 8), (1, 1, 0)).save(tmp_path / "a.png")
    content = dict(
        images=[dict(id=1, file_name="a.png", width=8, height=8)],
        annotations=[dict(image_id=1, segments_info=[dict(id=5, category_id=1, bbox=[0, 0, 8, 8])])],
        categories=[dict(id=1, name="car", isthing=1)],
    )
    (tmp_path / "a.json").write_text(json.dumps(content))
    table = coco.read(str(tmp_path / "a.json"))
    choose_classes(table, ["car"])
    subject = CheckedDataset("train", table, ["car"], [Sample(1, *[str(tmp_path / "a.png")] * 2, 8, 8)])
    text = str(check_datasets([subject], ModelFacts(), WorkShare(), []))
    assert "the PNG lacks the segments 5" in text and "the annotation lacks the segments 257" in text


def test_needs_no_openmmlab(shapes):
    code = f"import sys, mmcompat; assert mmcompat.check_annotation_file({shapes.val.annotations!r}).ok\n"
    fresh(code + "assert not {'torch', 'mmcv', 'mmdet'} & set(sys.modules)")

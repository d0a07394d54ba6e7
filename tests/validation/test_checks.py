"""Each fault gets its code, and what stock mmdet trains rightly gets no error."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from pycocotools import mask as rle

from devtools.installed import LINE
from mmcompat import cli
from mmcompat.findings import CODES
from mmcompat.validation import inspection
from mmcompat.validation.report import Report
from tests.datasets import Case
from tests.support import passes, stops, tiny, tool, without_compiled


def first(case):
    return case.train["annotations"][0]


def every_box(edit, without_masks=False):
    def change(case):
        for row in case.train["annotations"]:
            row["bbox"] = edit(*row["bbox"])
            if without_masks:
                del row["segmentation"]

    return change


def cut(case, name="train/2.jpg", keep=0.7):
    content = (case.folder / name).read_bytes()
    (case.folder / name).write_bytes(content[: int(len(content) * keep) if keep > 0 else keep])


def as_rle(case, **changes):
    encoded = rle.merge(rle.frPyObjects(first(case)["segmentation"], 64, 64))
    first(case)["segmentation"] = {"size": [64, 64], "counts": encoded["counts"].decode(), **changes}


def subset(case):
    case.set_classes(("triangle", "circle"))
    case.settings["model"]["mask_head"]["num_classes"] = 2


def filtered_bad_file(case):
    case.train["images"].append(dict(id=99, file_name="gone.jpg", width=64, height=64))


def class_absent_from_val(case):
    case.val["categories"].pop()
    case.val["annotations"] = [row for row in case.val["annotations"] if row["category_id"] != 3]


def skipped(case):
    case.settings["mmcompat_cfg"].update(on_bad_sample="skip")
    cut(case)


def wrapped(case):
    inner = case.split("train")
    joined = dict(
        type="ConcatDataset", datasets=[dict(type="RepeatDataset", times=2, dataset=dict(inner)), dict(inner)]
    )
    inner.clear()
    inner.update(joined)
    cut(case)


FAULTS = [
    ("class-unknown", lambda case: case.set_classes(("circle", "box", "triangle"))),
    ("class-lists-differ", lambda case: case.set_classes(("square", "circle", "triangle"), ["val", "test"])),
    ("num-classes", lambda case: case.settings["model"]["mask_head"].update(num_classes=4)),
    ("no-instances", lambda case: case.val["annotations"].clear()),
    ("targets-not-loaded", lambda case: case.split("train")["pipeline"][1].update(with_mask=False)),
    ("annotations-unreadable", lambda case: case.split("train").update(ann_file="nowhere.json")),
    ("annotations-unreadable", lambda case: setattr(case, "encode", lambda coco: b"[" * 10**6)),
    ("annotations-unreadable", lambda case: setattr(case, "encode", lambda coco: '{"é": 1}'.encode("cp1252"))),
    ("dataset-unbuildable", lambda case: case.split("train")["pipeline"].append(dict(type="Nothing"))),
    ("image-id-repeated", lambda case: case.train["images"].append(dict(case.train["images"][0], file_name="2.jpg"))),
    ("image-unknown", lambda case: case.train["images"].pop()),
    ("category-undeclared", lambda case: first(case).update(category_id=0)),
    ("box-invalid", lambda case: first(case).update(bbox=[1, 2, float("inf"), None])),
    ("box-normalised", every_box(lambda *box: [value / 64 for value in box])),
    ("box-corners", every_box(lambda x, y, w, h: [x, y, x + w, y + h])),
    ("box-corners", every_box(lambda x, y, w, h: [x, y, x + w, y + h], without_masks=True)),
    ("box-off-mask", every_box(lambda x, y, w, h: [x + w / 2, y + h / 2, w, h])),
    ("box-outside", every_box(lambda x, y, w, h: [x + 64, y, w, h])),
    ("mask-missing", lambda case: case.val["annotations"][0].pop("segmentation")),
    ("mask-broken", lambda case: first(case)["segmentation"][0].append(3)),
    ("mask-broken", lambda case: as_rle(case, size=[32, 128])),
    ("mask-broken", lambda case: as_rle(case, counts="abc")),
    ("all-crowd", lambda case: [row.update(iscrowd=1) for row in case.train["annotations"]]),
    ("file-missing", lambda case: (case.folder / "val/1.jpg").unlink()),
    ("file-damaged", cut),
    ("file-damaged", wrapped),
    ("file-damaged", lambda case: (case.folder / "train/1.jpg").write_text("<html>")),
    ("image-size", lambda case: case.change_image("train/1.jpg", lambda image: image.resize((32, 32)))),
    ("sample-fails", lambda case: case.split("train")["pipeline"].append(case.split("train")["pipeline"][0])),
    ("too-many-skipped", lambda case: [skipped(case), cut(case, "train/3.jpg")]),
]
MAP_FAULTS = [
    ("map-values", lambda case: case.change_image("train_maps/1.png", lambda image: image.point(lambda v: v + 190))),
    ("map-nothing-to-learn", lambda case: case.change_maps(lambda image: image.point(lambda v: 255 * (v > 0)))),
    ("map-size", lambda case: case.change_image("train_maps/1.png", lambda image: image.resize((64, 32)))),
    ("file-missing", lambda case: (case.folder / "train_maps/1.png").unlink()),
]
HARMLESS = {
    "a subset of the classes": subset,
    "a bad file that the filters drop": filtered_bad_file,
    "a class absent from val": class_absent_from_val,
    "a test split that does not exist": lambda case: case.split("test").update(ann_file="later.json"),
    "a box just over the edge": lambda case: first(case)["bbox"].__setitem__(0, -1.5),
    "a sliver": lambda case: first(case)["bbox"].__setitem__(3, 0.4),
    "RLE": as_rle,
    "an outline of two points": lambda case: first(case).update(segmentation=[[1, 2, 3, 4]]),
    "a training image in val": lambda case: shutil.copy(case.folder / "train/1.jpg", case.folder / "val/1.jpg"),
    "a skipped sample": skipped,
    "an ignored code": lambda case: [
        FAULTS[2][1](case),
        case.settings["mmcompat_cfg"].update(ignore=["num-classes"]),
    ],
}


@pytest.mark.parametrize("code, change", FAULTS + MAP_FAULTS, ids=[code for code, _ in FAULTS + MAP_FAULTS])
def test_fault(code, change, tmp_path):
    case = Case(tmp_path, "detectors" if (code, change) in MAP_FAULTS else "solov2-light")
    change(case)
    assert code in case.codes("error")


@pytest.mark.parametrize("name", HARMLESS)
def test_no_false_alarm(name, tmp_path):
    case = Case(tmp_path)
    HARMLESS[name](case)
    report = case.check()
    assert report.ok, str(report)


def test_a_map_at_half_size_is_resized_by_the_pipeline(tmp_path):
    case = Case(tmp_path, "detectors")
    case.change_maps(lambda image: image.resize((32, 32), 0))
    assert case.check().ok


@pytest.mark.patch("proposals")
def test_proposals_must_cover_every_image(tmp_path):
    import pickle

    case = Case(tmp_path)
    (tmp_path / "p.pkl").write_bytes(pickle.dumps([np.zeros((1, 4))] if LINE == 2 else {"train/1.jpg": {}}))
    case.split("train")["proposal_file"] = str(tmp_path / "p.pkl")
    assert case.codes("error") == {"table-entry-missing"}


def test_the_funnel_ends_at_what_the_dataset_holds(tmp_path):
    case = Case(tmp_path)
    subset(case)
    filtered_bad_file(case)
    (whole, *drops, trained) = case.check().summaries[0].funnel
    loaded = case.loaded()
    assert trained[1:] == (len(loaded), sum(len(sample[2]) for sample in loaded))
    assert [whole[n] + sum(drop[n] for drop in drops) for n in (1, 2)] == list(trained[1:])


def test_the_cache_spares_the_work_and_sees_a_changed_file(tmp_path, monkeypatch):
    case, opened = Case(tmp_path), []
    inspect = inspection.inspect_image
    monkeypatch.setattr(inspection, "inspect_image", lambda path: opened.append(path) or inspect(path))
    case.config()
    assert str(case.check()) == str(case.check()) and len(opened) == 7
    cut(case)
    assert case.codes("error") == {"file-damaged"} and len(opened) == 8


def test_random_states_are_left_as_found(tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    case = Case(tmp_path)
    before = states()
    case.check()
    assert states() == before


@without_compiled
def test_seeded_mutations_never_raise(tmp_path):
    from mmcompat import check_annotation_file

    chance, case = random.Random(0), Case(tmp_path)
    junk = [
        None,
        "",
        "x",
        -1,
        0,
        1e300,
        float("nan"),
        10**400,
        True,
        [],
        {},
        [[]],
        [None],
        {"counts": 1},
        "\0",
        "\ud800",
    ]
    case.config()
    for attempt in range(400):
        coco = node = json.loads((tmp_path / "val.json").read_text())
        while True:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], (dict, list)) and node[key]) or chance.random() < 0.15:
                break
            node = node[key]
        node[key] = chance.choice(junk)
        (tmp_path / "mutated.json").write_text(json.dumps(coco))
        report = check_annotation_file(str(tmp_path / "mutated.json"), str(tmp_path / "val"))
        assert str(Report.from_json(json.loads(json.dumps(report.to_json())))) == str(report)
        if attempt < 60:
            case.val = coco
            assert "dataset-unbuildable" not in case.codes("error"), str(case.check())
            case.val = json.loads(json.dumps(Case(tmp_path / "again").val))
            case.config()


def test_names_stay_text_in_the_terminal_and_the_page(tmp_path, capsys):
    case = Case(tmp_path)
    case.train["categories"][0]["name"] = "<script>alert(1)</script>"
    case.train["images"][0]["file_name"] = "\x1b[2J<b>.jpg"
    case.train["annotations"][-1]["bbox"][0] += 60
    case.config()
    flags = ["--html", str(tmp_path / "r.html"), "--json", str(tmp_path / "r.json")]
    assert cli.main(["check", str(tmp_path / "train.json"), *flags]) == 1
    page, printed = (tmp_path / "r.html").read_text(), capsys.readouterr().out
    assert "\x1b" not in printed + page and r"\x1b[2J" in printed
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/jpeg" in page
    assert {found["code"] for found in json.loads((tmp_path / "r.json").read_text())["findings"]} <= set(CODES)


@pytest.mark.patch("validation")
def test_a_file_missing_on_one_node_stops_every_rank_once(tmp_path):
    cases = [Case(tmp_path / str(rank)) for rank in range(2)]
    for case in cases:
        tiny(case.data).write(case.folder / "config.py")
    (tmp_path / "1/train/1.jpg").unlink()
    run = tool("train", tmp_path / "{rank}/config.py", "--work-dir", tmp_path / "run")
    stops(run, "file-missing", "1/train/1.jpg")
    assert not list(tmp_path.glob("run/*.pth"))


@pytest.mark.patch("loaders")
def test_a_run_skips_what_validation_found_with_spawned_workers(tmp_path):
    case = Case(tmp_path)
    cut(case)
    case.train["categories"].reverse()
    case.config()
    draft = tiny(case.data)
    from devtools.installed import dialect

    dialect.set_loaders(draft.settings, 2, workers=1)
    draft.settings.get("env_cfg", {}).get("mp_cfg", draft.settings)["mp_start_method"] = "spawn"
    draft.settings["mmcompat_cfg"] = dict(on_bad_sample="skip")
    output = passes(tool("train", draft.write(tmp_path / "config.py"), "--work-dir", tmp_path / "run", ranks=1))
    assert output.count("skipped the bad sample") == 1 and output.count("classes-reordered") == 1

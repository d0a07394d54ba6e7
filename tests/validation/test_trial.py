"""What a job does with its data: the probe through its pipelines, the perfect model, and its last mile."""

import json
import random

import numpy as np
import pytest
import torch
from PIL import Image

import mmcompat
from devtools import mutants
from devtools.installed import LIBRARY, LINE, dialect, draft_over
from devtools.zoo import shrinking
from mmcompat.checkpoints.loading import load
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.validation import job
from mmcompat.validation.files import WorkShare
from tests.datasets import Case
from tests.support import ROOT, fresh, only_line_2, only_line_3, passes, stops, tiny, tool
from tests.validation import own_parts  # noqa: F401 - registers them

BOXES = "retinanet/retinanet_r18_fpn_1x_coco.py"


def tried(folder, model=BOXES):
    case = Case(folder, model)
    case.settings["mmcompat_cfg"] = {}
    case.settings.update(dict(lr_config=dict(policy="fixed")) if LINE == 2 else dict(param_scheduler=None))
    dialect.set_loaders(case.settings, 2, 0)
    return case


@pytest.fixture
def case(tmp_path):
    return tried(tmp_path)


def step(case, kind, split="train"):
    return next(node for node in editing.dicts_in(case.split(split)["pipeline"]) if node.get("type") == kind)


def insert(case, before, split="train", **transform):
    pipeline = case.split(split)["pipeline"]
    pipeline.insert(pipeline.index(step(case, before, split)), transform)


def evaluation(case):
    return case.settings["evaluation" if LINE == 2 else "val_evaluator"]


def loop(case):
    return case.settings["runner" if LINE == 2 else "train_cfg"]


def finds(case, code, *words, ok=False, for_testing=False):
    report = job.check_config(LIBRARY, case.config(), for_testing, WorkShare())
    text = " ".join(f"{entry.file} {entry.note}" for entry in report.entries if entry.code == code)
    assert text and report.ok == ok and all(word in text for word in words), str(report)


def is_clean(case):
    assert "0 errors, 0 warnings" in str(report := case.check()), str(report)


def test_a_sound_job_passes_and_is_left_as_it_was(case, tmp_path, monkeypatch):
    insert(case, "RandomFlip", type="Mirror", chance=0.5)
    insert(case, "RandomFlip", type="Recolour", factor=-1, offset=255)
    case.settings["work_dir"] = str(tmp_path / "run")
    case.settings["custom_hooks"] = [dict(type="Late", start_epoch=5, writes=str(tmp_path / "written"))]
    case.config()
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*")), random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state()
    is_clean(case)
    assert (set(tmp_path.rglob("*")), random.getstate(), np.random.get_state()[1].tolist()) == before[:3]
    assert torch.equal(torch.get_rng_state(), before[3])
    case.check()  # which finds every module imported that the first did
    monkeypatch.setattr(job, "Isolated", None)  # a warm cache starts nothing
    is_clean(case)


@pytest.mark.parametrize("kind, chance", [("boxes", 1), ("masks", 1), ("map", 1), ("masks", 0.1)])
def test_labels_that_are_left_behind(kind, chance, tmp_path):
    case = tried(tmp_path, "detectors")
    insert(case, "RandomFlip", type="Mirror", forgets=kind, chance=chance)
    finds(case, "labels-left-behind", f"{kind} are off after Mirror")


def test_labels_that_are_loaded_after_a_resize(case):
    insert(case, "RandomFlip", **case.split("train")["pipeline"].pop(1))
    finds(case, "labels-left-behind", "LoadAnnotations, which comes after Resize")
    mmcompat.configure(ignore=["labels-left-behind"])
    is_clean(case)


def test_a_flip_in_evaluation(case):
    case.split("val")["pipeline"].insert(1, dict(step(case, "RandomFlip")))
    finds(case, "predictions-misplaced", "RandomFlip")


def test_objects_that_are_all_lost(case):
    insert(case, "RandomFlip", type="Forget")
    finds(case, "objects-lost", "Forget")


def test_images_that_end_nearly_black(case):
    insert(case, "RandomFlip", type="Recolour", factor=1 / 255)
    finds(case, "image-dark", "train")


@pytest.mark.parametrize("code, kind, factor", [("image-dark", np.uint16, 4), ("image-depth", np.float32, 1 / 255)])
def test_deep_pixels(code, kind, factor, case):
    for image in case.train["images"]:
        pixels = np.asarray(Image.open(case.folder / "train" / image["file_name"]).convert("L"))
        image["file_name"] = image["file_name"].replace("jpg", "tif")
        Image.fromarray(pixels.astype(kind) * kind(factor)).save(case.folder / "train" / image["file_name"])
    finds(case, code, "1.tif")


def test_other_channels_than_the_models(case):
    case.settings["model"]["backbone"]["in_channels"] = 4
    finds(case, "image-channels", "they have 3")


@pytest.mark.parametrize(
    "code, boxes, labels",
    [
        ("label-range", [[1, 1, 9, 9]] * 3, [1, 2, 3]),
        ("box-convention", [[30, 30, 9, 9]] * 3, [0, 1, 2]),
        ("box-normalised", [[0.1, 0.1, 0.5, 0.5]] * 3, [0, 1, 2]),
    ],
)
def test_what_a_dataset_class_of_the_users_own_yields(code, boxes, labels, case):
    case.split("train").update(type="Given", boxes=boxes, labels=labels)
    finds(case, code)
    if code == "box-normalised" and LINE == 2:
        step(case, "LoadAnnotations")["denorm_bbox"] = True
        is_clean(case)


@only_line_3
def test_a_metric_that_scores_moved_labels(case):
    pipeline = case.split("val")["pipeline"]
    pipeline.insert(1, pipeline.pop(pipeline.index(step(case, "LoadAnnotations", "val"))))
    is_clean(case)
    case.settings["val_evaluator"] = dict(type="VOCMetric")
    finds(case, "imperfect-score", "LoadAnnotations")


def late_hook(case):
    case.settings["custom_hooks"] = [dict(type="Late", start_epoch=7, fails=True)]


def save_best(case):
    (evaluation(case) if LINE == 2 else dialect.saving(case.settings)).update(save_best="accuracy")


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda case: evaluation(case).update(metric="segm"), [".metric", "segm is not in results"]),
        (lambda case: case.settings["model"]["backbone"].update(depth=50), ["model.neck", "in_channels"]),
        (late_hook, ["custom_hooks[0]", "it came too late"]),
        (save_best, ["save_best", "bbox_mAP"]),
    ],
)
def test_an_exception_names_its_key(change, words, case):
    change(case)
    finds(case, "job-fails", *words)


def test_a_stop_reaches_both_ranks_before_their_first_iteration(case, tmp_path):
    evaluation(case)["metric"] = "segm"
    editing.set_backbone_weights(case.settings["model"], None)
    case.config()
    (tmp_path / "config.py").write_text(
        rendering.assignments(dict(case.settings, custom_imports=dict(imports=["mmcompat"])))
    )
    outcome = tool("train", tmp_path / "config.py", "--work-dir", tmp_path / "run")
    stops(outcome, "job-fails", "segm")
    assert "loss:" not in outcome.output and not list(tmp_path.rglob("*.pth"))


def test_the_trial_does_not_change_what_is_trained(shapes, tmp_path):
    for name in ("on", "off"):
        draft = tiny(shapes)
        draft.settings["mmcompat_cfg"] = dict(trial=name == "on")
        config = draft.write(tmp_path / f"{name}.py")
        passes(tool("train", config, "--work-dir", tmp_path / name, *dialect.seed_flags(0), ranks=1))
    logs = [next((tmp_path / name).rglob("*.log")).read_text() for name in ("on", "off")]
    assert logs[0].count("mAP") == logs[1].count("mAP")
    first, second = (load(tmp_path / name / "epoch_1.pth")["state_dict"] for name in ("on", "off"))
    assert all(torch.equal(first[key], second[key]) for key in first)


def labelled_twice(case):
    case.train["annotations"].append(dict(case.train["annotations"][0], id=99))


def saved_again(case):
    Image.open(case.folder / "train/2.jpg").save(case.folder / "val/1.jpg", quality=60)


def crowded(case):
    case.settings["model"]["test_cfg"]["max_per_img"] = 1


@pytest.mark.parametrize(
    "code, change", [("duplicates", labelled_twice), ("split-overlap", saved_again), ("too-many-objects", crowded)]
)
def test_warnings_about_files(code, change, tmp_path):
    case = Case(tmp_path)
    change(case)
    finds(case, code, ok=True)


def test_results_for_a_file_without_categories(tmp_path):
    case = Case(tmp_path)
    case.val.update(categories=[], annotations=[])
    case.settings.update(dict(evaluation={}) if LINE == 2 else {})
    case.settings.get("test_evaluator", {}).update(format_only=True, outfile_prefix="results")
    finds(case, "category-ids-invented", "circle", ok=True, for_testing=True)


def test_settings_without_effect(case, tmp_path):
    case.settings["model"]["test_cfg"]["score_thr" + "z"] = 0.3  # whole, it would be a word of imported code
    case.settings["train_pipeline"] = [*case.split("train")["pipeline"], dict(type="Mirror")]
    loop(case)["max_epochs"] = 4
    late = dict(type="MultiStepLR", milestones=[8])
    case.settings.update(dict(lr_config=dict(policy="step", step=[8])) if LINE == 2 else dict(param_scheduler=[late]))
    case.config()
    (tmp_path / "config.py").write_text(rendering.assignments(case.settings))
    config = LIBRARY.engine.config_class().fromfile(str(tmp_path / "config.py"))
    report = job.check_config(LIBRARY, config, False, WorkShare())
    said = {entry.code: f"{entry.file}: {entry.note}" for entry in report.entries}
    assert report.ok and "'score_thr'" in said["setting-unused"] and "epoch 8" in said["schedule-misfit"]
    assert "_pipeline" in said["pipeline-unused"]


def test_a_run_of_no_steps(case):
    loop(case)["max_epochs"] = 0
    finds(case, "no-steps")


def on_a_wrapper(case):
    holder, key = (case.settings["data"], "train") if LINE == 2 else (case.settings["train_dataloader"], "dataset")
    names = "classes" if LINE == 2 else "metainfo"
    holder[key] = dict(type="RepeatDataset", times=1, dataset=holder[key], **{names: holder[key].pop(names)})


def captions(case):
    case.train["annotations"] = [dict(id=1, image_id=1, caption="two shapes")]


def two_files(case):
    case.split("train")["ann_file"] = [case.split("train")["ann_file"]] * 2


@pytest.mark.parametrize(
    "code, change, words",
    [
        ("classes-string", lambda case: case.set_classes("circle"), []),
        ("classes-misplaced", on_a_wrapper, ["RepeatDataset"]),
        ("captions-file", captions, []),
        ("sample-fails", lambda case: insert(case, "Resize", type="Mosaic"), ["MultiImageMixDataset"]),
        pytest.param("files-listed", two_files, [], marks=only_line_3),
        pytest.param(
            "splits-differ", lambda case: step(case, "Normalize", "val").update(to_rgb=False), [], marks=only_line_2
        ),
    ],
)
def test_slips(code, change, words, case):
    change(case)
    finds(case, code, *words)


@pytest.mark.patch("solo-boxes", "palette", "loaders")
def test_what_has_one_reading_is_repaired(trained, tmp_path):
    config = editing.plain(LIBRARY.engine.config_class().fromfile(str(trained / "config.py"))._cfg_dict)
    dialect.set_loaders(config, 1, 0)
    if LINE == 2:
        config["data"]["test_dataloader"] = dict(persistent_workers=True)
        flags = ["--format-only", "--eval-options", f"jsonfile_prefix={tmp_path}/found"]
    else:
        config["test_dataloader"]["persistent_workers"] = True
        config["test_dataloader"]["dataset"]["metainfo"]["palette"] = [(1, 2, 3)]
        config["test_evaluator"]["outfile_prefix"], flags = f"{tmp_path}/found", ["--work-dir", tmp_path]
    (tmp_path / "config.py").write_text(rendering.assignments(config))
    passes(tool("test", tmp_path / "config.py", trained / "epoch_2.pth", *flags, ranks=1))

    from pycocotools import mask

    masks = json.loads((tmp_path / "found.segm.json").read_text())
    assert masks and all(row["bbox"] == mask.toBbox(row["segmentation"]).tolist() for row in masks)
    if LINE == 2:
        from mmdet.core.visualization import get_palette
    else:
        from mmdet.visualization import get_palette
    assert get_palette([(1, 2, 3)], 3)[:3] == [(1, 2, 3)] * 3


@only_line_2
def test_a_workflow_with_val(case):
    case.settings["workflow"] = [("train", 1), ("val", 1)]
    is_clean(case)


@pytest.mark.parametrize("seed", range(4))
def test_a_mutant_is_stopped_or_finishes(seed, shapes, tmp_path):
    result, change = mutants.fate(mutants.sound_configs(shapes), seed, tmp_path)
    assert result in (mutants.STOPPED, mutants.FINISHED), (change, (tmp_path / "output.txt").read_text()[-3000:])


def test_a_config_that_has_lost_its_training_split(tmp_path):
    case = Case(tmp_path)
    del case.settings.get("data", case.settings)["train" if LINE == 2 else "train_dataloader"]
    finds(case, "dataset-unbuildable", "no training split")


@only_line_2
def test_a_model_that_takes_keys_out_of_its_config(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["model"]["neck"].update(type="TakingNeck", options=dict(wanted=True))
    draft.add_import("tests.validation.own_parts")
    assert "[not-checked]" not in passes(tool("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path, ranks=1))


def test_a_panoptic_job_is_not_taken_for_broken(tmp_path):
    """With the one function of panopticapi that loading needs, since it is not on PyPI."""
    (tmp_path / "panopticapi").mkdir()
    (tmp_path / "panopticapi/evaluation.py").write_text("VOID = OFFSET = PQStat = None")
    (tmp_path / "panopticapi/utils.py").write_text(
        "id2rgb, rgb2id = None, lambda rgb: rgb.astype(int) @ [1, 256, 256**2]"
    )
    draft = draft_over(f"panoptic_fpn/panoptic{'_' if LINE == 2 else '-'}fpn_r50_fpn_1x_coco.py")
    shrinking.shrink(draft.settings, draw_dataset(tmp_path, train_images=4, val_images=2))
    code = f"""
        import mmcompat
        from devtools.installed import LIBRARY, read_config
        from mmcompat.validation import describing, tracing
        config = read_config({str(draft.write(tmp_path / "c.py"))!r})
        plan = LIBRARY.splits(config)[0]
        assert list(tracing.follow_labels(LIBRARY, plan, plan.build(), describing.model_facts(config.model))) == []
    """
    fresh(code, env=dict(PYTHONPATH=tmp_path), cwd=ROOT)

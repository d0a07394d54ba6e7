"""Draw a small dataset, train SOLOv2 on it on two ranks, and show its predictions.

Nothing is downloaded. It takes about two minutes on two cores.
"""

from __future__ import annotations

import argparse
import contextlib
import io
from pathlib import Path

from mmcompat import cli
from mmcompat.cli.launch import default_ranks, library, positive
from mmcompat.interfaces import Data, Schedule
from mmcompat.recipes import editing
from mmcompat.recipes.drafts import ConfigDraft

EXAMPLE = "mmcompat demo --work-dir work_dirs/demo"
_SIDE = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/demo"), help="default: %(default)s")
    parser.add_argument("--epochs", type=positive, default=12, help="default: %(default)s")
    parser.add_argument("--nproc", type=positive, metavar="N", help="ranks (default: 2, or 1 on a single GPU)")


def run(args: argparse.Namespace) -> int:
    from mmcompat.pictures import prediction_sheet
    from mmcompat.recipes.shapes import draw_dataset

    dialect, folder = library().dialect, args.work_dir
    data = draw_dataset(folder / "data", train_images=256, val_images=33, side=_SIDE)
    config = str(small_solov2(data, args.epochs).write(folder / "data" / "demo.py"))
    ranks = args.nproc or (2 if library().engine.on_cpu() else min(2, default_ranks()))
    common = ["--nproc", str(ranks), "--work-dir", str(folder)]
    checkpoint, results = str(folder / f"epoch_{args.epochs}.pth"), folder / "results"
    status = cli.main(["train", config, *common, *dialect.seed_flags(0)]) or cli.main(
        ["test", config, checkpoint, *common, *dialect.result_file_flags(str(results))]
    )
    if status:
        return status
    masks = results.with_suffix(".segm.json")
    prediction_sheet(data.val, masks).save(folder / "predictions.png")
    print(f"\nMask AP50 on images that it did not train on: {_mask_ap50(data.val.annotations, masks):.3f}")
    print(f"mmdet's log and predictions.png are in {folder}")
    return 0


def small_solov2(data: Data, epochs: int) -> ConfigDraft:
    """mmdet's SOLOv2-light, with a narrower head and coarser grids for small images, from random weights."""
    dialect = library().dialect
    draft = ConfigDraft(library(), library().presets["solov2-light"])
    config, model = draft.settings, draft.settings["model"]
    dialect.point_at(config, data)
    editing.set_num_classes(model, len(data.classes))
    editing.set_backbone_weights(model, None)
    editing.scale_images([dialect.dataset_of(config, split) for split in ("train", "val", "test")], 0, _SIDE)
    model["backbone"].update(frozen_stages=-1, norm_eval=False, stem_channels=32, base_channels=32)
    model["neck"].update(in_channels=[32, 64, 128, 256], out_channels=64)
    model["mask_head"].update(in_channels=64, feat_channels=64, num_grids=[12, 10, 8, 6, 4])
    model["mask_head"]["mask_feature_head"].update(feat_channels=32, out_channels=32)
    dialect.set_loaders(config, batch_size=4, workers=0)
    dialect.set_optimizer(config, dict(type="AdamW", lr=0.002, weight_decay=0.01), clip_norm=10)
    dialect.set_schedule(config, Schedule(epochs, warmup_iterations=20, evaluate_every=epochs, log_every=32))
    dialect.set_metrics(config, ["segm"])
    return draft


def _mask_ap50(annotations: str, results: Path) -> float:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if results.read_text().strip() == "[]":
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(str(results)), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1])

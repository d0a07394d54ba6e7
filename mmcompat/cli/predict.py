"""Run a trained model on images and folders of them.

It writes a picture for each image, and predictions.json, a COCO annotation file with scores. It exits 1 if a file
could not be read, after it has done the rest.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import sys
from pathlib import Path

import psutil

from mmcompat.cli.launch import library, positive
from mmcompat.cli.progress import tracked
from mmcompat.cli.test import CHECKPOINT_HELP, checkpoint_in
from mmcompat.errors import UserError
from mmcompat.text import printable

EXAMPLE = "mmcompat predict my_config.py work_dirs/first photos --out predicted"
_MEMORY_A_WORKER = 2 * 2**30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="files, and folders at any depth")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--min-score", type=float, default=0, metavar="S", help="default: all that `test` scores")
    parser.add_argument("--nproc", type=positive, metavar="N", help="processes on the CPU (default: one a core)")


def run(args: argparse.Namespace) -> int:
    import torch

    from mmcompat.distributed.threads import own_cores
    from mmcompat.inference import predicting
    from mmcompat.inference.inputs import named_images
    from mmcompat.inference.loading import load_detector
    from mmcompat.recipes.reading import read_config

    images, mmdet = named_images(args.images, args.out), library()
    predicting.require_room(args.out, images)
    torch.set_num_threads(1)  # until the workers are forked
    config = read_config(mmdet.engine, args.config, import_custom_modules=True)
    model, classes = load_detector(library(config), config, checkpoint_in(args.checkpoint, config))
    workers = args.nproc or max(1, min(own_cores(), psutil.virtual_memory().available // _MEMORY_A_WORKER))
    workers = min(workers, len(images)) if mmdet.engine.on_cpu() else 1
    predictor = predicting.Predictor(functools.partial(mmdet.detect, model), classes, args.out, args.min_score)
    results = predicting.results(predictor, images, workers, max(1, own_cores() // workers))
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        results = itertools.chain([next(results)], results)  # it forks, before the bar starts a thread
        count, faulty = predicting.write(
            args.out / predicting.FILE, classes, tracked("Predicting", results, len(images))
        )
    except OSError as error:
        raise UserError(f"Cannot write to {args.out}: {error.strerror or error}.") from error
    for result in faulty:
        print(printable(f"mmcompat: error: cannot read {images[result.name]}: {result.fault}"), file=sys.stderr)
    print(
        printable(
            f"Wrote {len(images) - len(faulty):,} pictures, and {count:,} objects in {args.out / predicting.FILE}"
        )
    )
    return int(bool(faulty))

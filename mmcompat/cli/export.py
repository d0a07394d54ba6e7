"""Write a trained model as one ONNX file, with resizing and post-processing inside.

It keeps the file only if onnxruntime finds the model's own objects with it, on real pictures.
It needs the extra `export`.
"""

from __future__ import annotations

import argparse
import importlib.util
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from mmcompat.cli.launch import library
from mmcompat.cli.test import CHECKPOINT_HELP, checkpoint_in
from mmcompat.errors import UserError
from mmcompat.files import replacing
from mmcompat.interfaces import Config
from mmcompat.text import printable

if TYPE_CHECKING:
    import numpy as np

EXAMPLE = "mmcompat export my_config.py work_dirs/first -o model.onnx"
_PICTURES = 3
_FEWEST_ALIKE = 0.9  # where two scores tie within rounding, NMS may keep the other


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument("--images", type=Path, nargs="+", help="to compare on (default: the test split's)")


def run(args: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UserError(
            "Exporting needs two more packages: pip install onnx onnxruntime. "
            "If onnxruntime has no build for this Python, export under Python 3.14."
        )
    if args.output.suffix != ".onnx":
        raise UserError(f"{args.output} must end in .onnx.")
    from PIL import Image

    from mmcompat.inference import exporting
    from mmcompat.inference.graph import Graph
    from mmcompat.inference.loading import load_detector
    from mmcompat.recipes.editing import leaf_datasets
    from mmcompat.recipes.reading import read_config

    mmdet = library()
    config = read_config(mmdet.engine, args.config, import_custom_modules=True)
    config.merge_from_dict({"mmcompat_cfg.device": "cpu", "mmcompat_cfg.precision": "fp32"})
    model, classes = load_detector(library(config), config, checkpoint_in(args.checkpoint, config))
    graph = Graph(
        model, config.model, leaf_datasets(mmdet.dialect.dataset_of(config, "test") or {})[0].get("pipeline", [])
    )
    pictures, alike = list(_pictures(args, config)), []
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(args.output) as partial, tempfile.TemporaryDirectory() as folder:
        exporting.write(graph, pictures[0], classes, partial)
        try:
            exported = exporting.Exported(partial)
            results = [exported(picture) for picture in pictures]
        except Exception as error:  # onnxruntime's own kinds
            raise UserError(f"onnxruntime cannot run this {type(model).__name__}: {str(error)[:400]}") from error
        for picture, found in zip(pictures, results):
            Image.fromarray(picture).save(path := f"{folder}/picture.png", compress_level=0)
            alike += exporting.matched(found, mmdet.detect(model, path))
        if sum(alike) < _FEWEST_ALIKE * len(alike):
            raise UserError(
                f"This {type(model).__name__} does not export rightly: only {sum(alike)} of {len(alike)} objects are "
                "the same in the file and in the model. Nothing was written."
            )
    verdict = (
        f"{sum(alike)} of the {len(alike)} best objects agree" if alike else "neither it nor the model finds anything"
    )
    print(printable(f"Wrote {args.output}. On {len(pictures)} pictures, {verdict}."))
    return 0


def _pictures(args: argparse.Namespace, config: Config) -> Iterator[np.ndarray]:
    """In RGB. The last is a part of another shape, so that a size which the trace has fixed shows."""
    import numpy as np

    from mmcompat.data.image_files import decode
    from mmcompat.inference.inputs import named_images
    from mmcompat.structure import leaves

    try:
        if args.images:
            paths = list(named_images(args.images, args.output).values())
        else:
            (plan,) = (plan for plan in library().splits(config) if plan.name == "test")
            paths = [Path(sample.image) for sample in library().view(leaves(plan.build())[0]).samples()]
        pictures = [decode(path.read_bytes(), 1)[..., ::-1] for path in paths[:_PICTURES]]
        height, width = pictures[0].shape[:2]
    except (OSError, ValueError, TypeError, IndexError, UserError) as error:
        raise UserError(f"There are no pictures to compare on. Name some with --images. ({error})") from error
    part = pictures[0][:, : height * 5 // 7 + 1] if width >= height else pictures[0][: width * 5 // 7 + 1]
    return map(np.ascontiguousarray, [*pictures, part])

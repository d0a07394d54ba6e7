"""Rewrite a config of the original DetectoRS or SOLO repository for the installed mmdet.

It keeps the data, schedule and model options, and lists what differs and what has no counterpart.
With --weights it also converts a checkpoint of that config, which the new one loads.
"""

from __future__ import annotations

import argparse
import os
import textwrap
from pathlib import Path
from typing import Any

from mmcompat.cli.launch import library
from mmcompat.errors import UserError
from mmcompat.files import replacing
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.model import class_heads
from mmcompat.recipes.reading import read_config
from mmcompat.recipes.version1 import Notes, is_version_1, to_line_2, to_line_3
from mmcompat.recipes.version1.weights import translate_weights
from mmcompat.text import first_few, printable
from mmcompat.versions import satisfied

EXAMPLE = "mmcompat migrate DetectoRS_mstrain_400_1200_r50_40e.py -o detectors.py"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="OLD.py")
    parser.add_argument("-o", "--output", type=Path, metavar="NEW.py", help="default: OLD_migrated.py, here")
    parser.add_argument("--weights", metavar="OLD.pth", help="a checkpoint of OLD.py, to be written as NEW.pth")


def run(args: argparse.Namespace) -> int:
    output = args.output or Path(f"{args.config.stem}_migrated.py")
    old, notes = (
        editing.plain(read_config(library().engine, args.config, allow_version_1=True)._cfg_dict),
        Notes(bool(args.weights)),
    )
    if not is_version_1(old):
        raise UserError(f"{args.config} is not in mmdet 1.x's dialect, so there is nothing to migrate.")
    try:
        new = to_line_2.translate(old, _classes(old, notes), notes)
        new = new if satisfied("mmcv<2") else to_line_3.translate(new, notes)
    except KeyError as error:
        raise UserError(f"{args.config} has no {error}, which a complete 1.x config has.") from error
    lines = [f"Differs: {text}" for text in notes.differences] + [f"No counterpart: {text}" for text in notes.left_out]
    lines = [printable(text).replace("\n", " ") for text in lines]
    # Upstream substitutes double braces even in comments.
    heading = "".join(f"# {part}\n" for text in lines for part in textwrap.wrap(text.replace("{{", "{ {"), 110))
    new["custom_imports"] = dict(imports=["mmcompat", *new.get("custom_imports", {}).get("imports", [])])
    weights = output.with_suffix(".pth")
    for path in (path for path in (output, *[weights] * bool(args.weights)) if path.exists()):
        raise UserError(f"Cannot write {path}: File exists. Choose another name with --output.")
    checkpoint = _converted(args.weights, new["model"]) if args.weights else None
    new.update({"load_from": str(weights.resolve())} if checkpoint else {})
    try:
        with open(output, "x", encoding="utf-8") as file:
            file.write(f"{heading}\n{rendering.assignments(new)}")
        if checkpoint:
            _save(checkpoint, weights)
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}. Choose another name with --output.") from error
    print(*lines, printable(f"Wrote {output}{f' and {weights}' if checkpoint else ''}"), sep="\n")
    return 0


def _converted(name: str, model: dict[str, Any]) -> dict[str, Any]:
    """Every tensor has to have its place."""
    from mmcompat.checkpoints.matching import tensors_in

    given = library().engine.read_checkpoint(name)
    state = translate_weights(tensors_in(given), model)
    own = library().detector(library().engine.config_class()(dict(model=editing.plain(model)))).state_dict()
    misfits = [
        key for key in {**own, **state} if key not in own or key not in state or own[key].shape != state[key].shape
    ]
    if misfits := [key for key in misfits if not key.endswith("num_batches_tracked")]:
        note = f"{len(misfits):,} tensors are absent, extra or of another shape: {first_few(misfits)}"
        raise UserError(f"{name} is not a checkpoint of this config. {note}.")
    return dict(meta={}, state_dict=state)


def _save(checkpoint: dict[str, Any], path: Path) -> None:
    import torch

    with replacing(path) as partial, open(partial, "wb") as file:
        torch.save(checkpoint, file)


def _classes(old: dict[str, Any], notes: Notes) -> tuple[str, ...] | None:
    """1.x trained on all of a file's categories, in its order. Later versions need their names."""
    from mmcompat.data.formats.coco import category_names

    datasets = editing.leaf_datasets(old["data"]["train"])
    for path in filter(os.path.isfile, editing.annotation_files(datasets[0])[:1]):
        if datasets[0].get("type") == "CocoDataset":
            return tuple(category_names(path))
    if any(head["num_classes"] != 81 for name, head in class_heads(old["model"]) if "mask_feat_head" not in name):
        notes.differs("The training file was not found, so name its categories in each dataset's `classes`.")
    return None

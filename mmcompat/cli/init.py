"""Write a config for a labelled folder or zip, and check it.

It reads COCO, YOLO, Pascal VOC, LabelMe and instance masks in PNG, and finds the splits and their images. Without a
validation split it sets a fifth of the images aside. What it unpacks or converts goes beside the config. It overwrites
nothing, and writes nothing in the dataset.
"""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Iterable

from mmcompat import cli
from mmcompat.cli.launch import default_ranks, library, positive
from mmcompat.errors import UserError
from mmcompat.findings import render
from mmcompat.text import printable

if TYPE_CHECKING:
    from mmcompat.recipes.exports import Source

EXAMPLE = "mmcompat init ~/exports/nuts.zip -o model.py"
_ROLES = ("train", "val", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER|ZIP")
    parser.add_argument(
        "--model",
        help="for masks: solov2-tiny (default on a CPU), solov2-light (on a GPU), solov2 or detectors. "
        "For boxes: gfl-light (default) or gfl. Or a config file, or a name under mmdet's configs/",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="CONFIG", help="default: FOLDERNAME_MODEL.py, here")
    for role in _ROLES:
        parser.add_argument(f"--{role}", type=Path, metavar="FILE", help=f"the {role} split's file or folder of labels")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the images are")
    parser.add_argument("--nproc", type=positive, metavar="N", help="ranks that will train (default: 2, or one a GPU)")
    parser.add_argument("--batch-size", type=positive, metavar="N", help="images a rank (default: 1 or 2)")
    parser.add_argument("--epochs", type=positive, metavar="N", help="default: from the number of images")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--weights", help="the backbone's: hf://OWNER/MODEL, a file, or none")
    start.add_argument("--from", dest="detector", metavar="CHECKPOINT", help="a whole detector to fine-tune")


def run(args: argparse.Namespace) -> int:
    from mmcompat.recipes.archives import unpack

    if not args.folder.exists():
        raise UserError(f"There is no folder or zip {args.folder}.")
    is_zip = args.folder.is_file()
    name = args.folder.stem if is_zip else args.folder.resolve().name
    if args.output and args.output.suffix != ".py":
        raise UserError(f"{args.output} must end in .py.")
    if not args.output and args.folder.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise UserError("This would write into the dataset's folder. Run it from another one, or give --output.")
    if not is_zip:
        return _write(args, args.folder.resolve(), name)
    stem = args.output or _default_output(name, args.model)
    folder = stem.resolve().with_name(f"{stem.stem}_data")
    _require_room(stem, _ROLES, folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        unpack(args.folder, folder)
        for option in (*_ROLES, "images"):  # these may name a place inside the zip
            if getattr(args, option) and (folder / getattr(args, option)).exists():
                setattr(args, option, folder / getattr(args, option))
        args.output = stem
        return _write(args, folder, name)
    finally:
        if not stem.exists():
            shutil.rmtree(folder, ignore_errors=True)


def _default_output(name: str, model: str | None) -> Path:
    """Upstream imports a config as a module, whose name cannot have a dot."""
    words = [name, Path(model).stem] if model else [name]
    return Path("".join(letter if letter.isalnum() else "_" for letter in "_".join(words)) + ".py")


def _converted(output: Path, role: str) -> Path:
    return output.resolve().with_name(f"{output.stem}_{role}.json")


def _require_room(output: Path, roles: Iterable[str], *others: Path) -> None:
    paths = [output, *others, *(_converted(output, role) for role in roles)]
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise UserError(f"In the way: {', '.join(taken)}. Remove that, or choose another name with --output.")


def _write(args: argparse.Namespace, folder: Path, name: str) -> int:
    from mmcompat.interfaces import Data, Split
    from mmcompat.recipes import presets, sizing, starter
    from mmcompat.recipes.exports import classes_of, find_sources, split_off_validation
    from mmcompat.tuning.machine import processor

    named = {role: getattr(args, role) for role in _ROLES if getattr(args, role)}
    sources = find_sources(folder, named, args.images and args.images.resolve())
    train = sources["train"]
    model = _model(args, train)
    output: Path = args.output or _default_output(name, model)
    # mmdet reads COCO's format, so any other is written anew, as is a split that is made here.
    rewritten = {role: source.table.content for role, source in sources.items() if not source.is_coco}
    _require_room(output, dict.fromkeys([*rewritten, *["train", "val"] * ("val" not in sources)]))
    changed = [sources[role] for role in sources if role in rewritten or (role == "train" and "val" not in sources)]
    if not _are_sound(changed):
        return 1
    rewritten.update({} if "val" in sources else split_off_validation(train))
    splits = {role: Split(source.table.source, str(source.images)) for role, source in sources.items()}
    splits.update(
        {role: Split(str(_converted(output, role)), str(sources.get(role, train).images)) for role in rewritten}
    )
    data = Data(classes_of(sources), splits["train"], splits["val"], splits.get("test", splits["val"]))

    on_cpu = library().engine.on_cpu()
    ranks = args.nproc or (2 if on_cpu else default_ranks())
    images = len(rewritten.get("train", train.table.content)["images"])
    usual_size = 1 if model == "detectors" else sizing.batch_size(images, on_cpu, model in presets.QUICK)
    batch_size = args.batch_size or usual_size
    is_pretrained, has_avx512 = args.weights != "none", "avx512f" in processor().split()
    job = starter.Job(images, ranks, batch_size, args.epochs, is_pretrained, has_avx512)
    draft = starter.draft_for(library(), model, data, train.table, job)
    starter.start_from(draft.settings, args.weights, args.detector)
    project = Path.cwd() if Path.cwd() in output.resolve().parents else output.resolve().parent
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        for role, content in rewritten.items():
            _converted(output, role).write_text(json.dumps(content))
        draft.write(output, f"# The learning rate is for {job.images_a_step} images a step.\n", project=project)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error

    status = cli.main(["check", str(output)])
    written = [output, *(_converted(output, role) for role in rewritten)]
    print(printable(f"\nWrote {', '.join(map(str, written))}, with the model {model}"))
    if args.epochs and not args.detector and (warning := sizing.too_short(args.epochs, images, job.images_a_step)):
        print(f"Warning: {warning}")
    if status == 0:
        print(printable(f"Next: mmcompat train {shlex.quote(str(output))} --nproc {ranks}"))
    return status


def _are_sound(sources: list[Source]) -> bool:
    """New files hold the repaired annotations, in which a fault could no longer be seen."""
    from mmcompat.validation.standalone import check_annotation_file

    for path, images in dict.fromkeys((source.table.source, str(source.images)) for source in sources):
        report = check_annotation_file(path, images)
        if not report.ok:
            print(report)
            return False
        if left_out := [entry for entry in report.entries if entry.code == "shapes-left-out"]:
            print(render(left_out))
    return True


def _model(args: argparse.Namespace, train: Source) -> str:
    from mmcompat.checkpoints import fitting
    from mmcompat.recipes import presets

    mmdet = library()
    model = presets.choose(mmdet, args.model, train.table)
    if args.weights and Path(args.weights).is_file():
        fitting.require_backbone_only(args.weights, mmdet.engine.read_checkpoint(args.weights))
    if not args.detector:
        return model
    names = [model] if args.model else list(dict.fromkeys([model, *mmdet.presets]))
    checkpoint, as_config = mmdet.engine.read_checkpoint(args.detector), mmdet.engine.config_class()
    return fitting.model_of(
        args.detector, checkpoint, names, lambda name: mmdet.detector(as_config(presets.draft_of(mmdet, name).settings))
    )

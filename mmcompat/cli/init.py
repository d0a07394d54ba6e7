"""Write a config for a folder exported in COCO's or Pascal VOC's format, and check it.

It finds the splits and their images. Without a validation split it sets a fifth of the images aside, in two files
beside the config. It overwrites nothing, and writes nothing in the folder.
"""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path

from mmcompat import cli
from mmcompat.cli.launch import library, positive
from mmcompat.errors import UserError
from mmcompat.text import printable

EXAMPLE = "mmcompat init ~/exports/nuts --model solov2-light"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--model",
        default="solov2-light",
        help="solov2-light (default), solov2, detectors, a config file, or a name under mmdet's configs/",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="CONFIG", help="default: FOLDERNAME_MODEL.py, here")
    for role in ("train", "val", "test"):
        parser.add_argument(f"--{role}", type=Path, metavar="FILE", help=f"the {role} split's annotations")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the images are")
    parser.add_argument("--nproc", type=positive, default=2, metavar="N", help="ranks that will train (default: 2)")
    parser.add_argument("--batch-size", type=positive, metavar="N", help="images a rank (default: 1 or 2)")
    parser.add_argument("--epochs", type=positive, metavar="N", help="default: from the number of images")
    parser.add_argument("--weights", help="the backbone's: hf://OWNER/MODEL, a file, or none")


def run(args: argparse.Namespace) -> int:
    from mmcompat.data.classes import name_key, used_class_names
    from mmcompat.data.formats import coco, format_of
    from mmcompat.interfaces import Data, Split
    from mmcompat.recipes import sizing
    from mmcompat.recipes.exports import find_sources, split_off_validation
    from mmcompat.recipes.starter import draft_for
    from mmcompat.validation.standalone import check_annotation_file

    if not args.folder.is_dir():
        raise UserError(f"There is no folder {args.folder}.")
    folder = args.folder.resolve()
    # Upstream imports a config as a module, whose name cannot have a dot.
    name = "".join(c if c.isalnum() else "_" for c in f"{folder.name}_{Path(args.model).stem}")
    output: Path = args.output or Path(f"{name}.py")
    if output.suffix != ".py":
        raise UserError(f"{output} must end in .py.")
    if folder in output.resolve().parents and not args.output:
        raise UserError("This would write into the dataset's folder. Run it from another one, or give --output.")

    named = {role: getattr(args, role) for role in ("train", "val", "test") if getattr(args, role)}
    sources = find_sources(folder, named, args.images and args.images.resolve())
    splits = {role: Split(source.table.source, str(source.images)) for role, source in sources.items()}
    train, new_files = sources["train"], {}
    # mmdet reads COCO's format, so any other is written anew, as is a split that is made here.
    rewritten = {role: source.table.content for role, source in sources.items() if format_of(source.path) is not coco}
    for role in {*rewritten, *["train"] * ("val" not in splits)}:
        # The new files hold the repaired annotations, in which a fault could no longer be seen.
        report = check_annotation_file(splits[role].annotations, splits[role].images)
        if not report.ok:
            print(report)
            return 1
    if "val" not in splits:
        rewritten.update(split_off_validation(train))
    for role, content in rewritten.items():
        path = output.resolve().with_name(f"{output.stem}_{role}.json")
        new_files[path], splits[role] = json.dumps(content), Split(str(path), str(sources.get(role, train).images))
    for path in (output, *new_files):
        if path.exists() or path.is_symlink():
            raise UserError(f"{path} exists. Remove it, or choose another name with --output.")

    classes = {name_key(name): name for source in reversed(sources.values()) for name in used_class_names(source.table)}
    in_order = [*dict.fromkeys(map(name_key, used_class_names(train.table))), *classes]
    data = Data(
        tuple(classes[key] for key in dict.fromkeys(in_order)),
        splits["train"],
        splits["val"],
        splits.get("test", splits["val"]),
    )
    batch_size = args.batch_size or (1 if args.model == "detectors" else sizing.batch_size(len(train.table.images)))
    draft = draft_for(library(), args.model, data, train.table, args.nproc, batch_size, args.epochs, args.weights)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        for path, text in new_files.items():
            path.write_text(text)
        draft.write(output, f"# The learning rate is for {args.nproc * batch_size} images a step.\n")
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error

    status = cli.main(["check", str(output)])
    print(printable(f"\nWrote {', '.join(map(str, [output, *new_files]))}"))
    if status == 0:
        print(printable(f"Next: mmcompat train {shlex.quote(str(output))} --nproc {args.nproc}"))
    return status

"""Check a config's data, weights and job, or annotations alone, without training.

Exits 0 when it is fit to use, 1 when errors were found, and 2 on misuse.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
from pathlib import Path

from mmcompat import settings
from mmcompat.cli.launch import engine, library_of
from mmcompat.cli.progress import tracked
from mmcompat.errors import UserError

EXAMPLE = "mmcompat check my_config.py --html report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="CONFIG|ANNOTATIONS")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every finding and place")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page with distributions and thumbnails")
    parser.add_argument("--images", metavar="FOLDER", help="the images of ANNOTATIONS, if not beside it")
    parser.add_argument("--test", action="store_true", help="check what a test run uses, not a training run")
    parser.add_argument("--ignore", nargs="+", default=[], metavar="CODE", help="finding codes to leave out")


def run(args: argparse.Namespace) -> int:
    from mmcompat.distributed.threads import own_cores
    from mmcompat.validation.files import WorkShare

    if not Path(args.target).exists():
        raise UserError(f"There is no file {args.target}. Give a config, or a file or folder of annotations.")
    ignored = settings.Settings.parse(dict(ignore=args.ignore)).ignore
    outputs = [path for path in (args.json, args.html) if path]
    if any(path.exists() and path.samefile(args.target) for path in outputs):
        raise UserError(f"The report would overwrite {args.target}. Give it another name.")
    share = WorkShare(threads=own_cores(), progress=functools.partial(tracked, "Checking files"))
    if Path(args.target).suffix.lower() in (".py", ".yaml", ".yml"):
        from mmcompat.recipes.reading import read_config
        from mmcompat.validation.job import check_config

        config = read_config(engine(), args.target, import_custom_modules=True)
        settings.use(dataclasses.replace(settings.current(), ignore=(*settings.current().ignore, *ignored)))
        report = check_config(library_of(config), config, args.test, share)
    else:
        from mmcompat.validation.standalone import check_annotation_file

        report = check_annotation_file(args.target, args.images, share)
        report.entries = [entry for entry in report.entries if entry.code not in ignored]
    print(report)
    if args.json:
        _write(args.json, json.dumps(report.to_json(), indent=1))
    if args.html:
        from mmcompat.validation.page import render_page

        _write(args.html, render_page(report, args.target))
    return int(not report.ok)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error

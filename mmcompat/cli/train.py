"""Train with the library's own tools/train.py, under torchrun.

mmcompat is on even when the config has no custom_imports. Flags after CONFIG that are not listed here go to
that tool.
"""

from __future__ import annotations

import argparse
import sys

from mmcompat import terminal
from mmcompat.cli.launch import add_launch_arguments, engine, launch, library_of
from mmcompat.recipes.reading import read_config

EXAMPLE = "mmcompat train my_config.py --nproc 4 --work-dir work_dirs/first"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--max-restarts", type=int, metavar="K", help="after failures (default: 0, or 20 with MIN:MAX)")
    parser.add_argument("--plain", action="store_true", help="the tool's own output, as a pipe gets it")
    add_launch_arguments(parser)
    parser.set_defaults(tool_flags=[])


def run(args: argparse.Namespace) -> int:
    tool = library_of(read_config(engine(), args.config)).shipped("tools", "train.py")
    restarts = 20 * (len(args.nnodes) > 1) if args.max_restarts is None else args.max_restarts
    told = {terminal.VARIABLE: "1" * (sys.stdout.isatty() and not args.plain)}
    return launch(tool, [args.config, *args.tool_flags], args, restarts, told)

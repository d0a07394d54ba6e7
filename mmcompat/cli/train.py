"""Train with mmdet's own tools/train.py, under torchrun.

mmcompat is on even when the config has no custom_imports. Flags after CONFIG that are not listed here go to
mmdet's tool.
"""

from __future__ import annotations

import argparse

from mmcompat.cli.launch import add_launch_arguments, launch, library
from mmcompat.recipes.reading import read_config

EXAMPLE = "mmcompat train my_config.py --nproc 4 --work-dir work_dirs/first"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--max-restarts", type=int, default=0, metavar="K", help="restarts after a failure")
    add_launch_arguments(parser)


def run(args: argparse.Namespace) -> int:
    read_config(library().engine, args.config)
    return launch("train", [args.config, *args.tool_flags], args, args.max_restarts)

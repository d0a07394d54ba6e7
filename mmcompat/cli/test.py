"""Evaluate a checkpoint with mmdet's own tools/test.py, under torchrun.

mmcompat is on even when the config has no custom_imports. Flags after CHECKPOINT that are not listed here go to
mmdet's tool.
"""

from __future__ import annotations

import argparse

from mmcompat.cli.launch import add_launch_arguments, launch
from mmcompat.stacks import adapter
from mmcompat.stacks.common.installed import read_config

EXAMPLE = "mmcompat test my_config.py work_dirs/first/epoch_12.pth --nproc 4"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT")
    add_launch_arguments(parser)


def run(args: argparse.Namespace) -> int:
    defaults = adapter("recipe").default_test_flags(read_config(args.config), args.tool_flags)
    return launch("test", [args.config, args.checkpoint, *args.tool_flags, *defaults], args)

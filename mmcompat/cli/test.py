"""Evaluate a checkpoint with the library's own tools/test.py, under torchrun.

mmcompat is on even when the config has no custom_imports. Flags after CHECKPOINT that are not listed here go to
that tool.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from mmcompat.cli.launch import add_launch_arguments, engine, launch, library_of
from mmcompat.interfaces import Config
from mmcompat.log import say
from mmcompat.recipes.reading import read_config
from mmcompat.versions import satisfied

EXAMPLE = "mmcompat test my_config.py work_dirs/first/epoch_12.pth --nproc 4"
CHECKPOINT_HELP = "a file, or a work_dir for its best where the config keeps that, and otherwise its newest"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=CHECKPOINT_HELP)
    add_launch_arguments(parser)
    parser.set_defaults(tool_flags=[])


def run(args: argparse.Namespace) -> int:
    if satisfied("mmcv<2") and any(flag.startswith("--show") for flag in args.tool_flags) and args.nproc != 1:
        say("this tool draws its predictions only in a single process, so one is used")
        args.nproc = 1
    config = read_config(engine(), args.config)
    defaults = library_of(config).dialect.default_test_flags(config, args.tool_flags)
    return launch(
        library_of(config).shipped("tools", "test.py"),
        [args.config, checkpoint_in(args.checkpoint, config), *args.tool_flags, *defaults],
        args,
    )


def checkpoint_in(place: str, config: Config) -> str:
    if not Path(place).is_dir():
        return place
    from mmcompat.checkpoints.latest import SaveLocations, to_use

    dialect = library_of(config).dialect
    path = to_use(SaveLocations.of(place, dialect.saving(config), config.get("load_from")), dialect.keeps_best(config))
    say(f"using {path}")
    return path

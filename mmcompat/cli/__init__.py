"""The `mmcompat` command. Each subcommand is a module with `EXAMPLE`, `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from typing import Sequence

import mmcompat
from mmcompat.cli import check, demo, doctor, export, init, migrate, predict, rehearse, test, train
from mmcompat.cli.launch import take_sigterm
from mmcompat.errors import UserError
from mmcompat.text import printable

_COMMANDS = (init, check, rehearse, train, test, predict, export, migrate, demo, doctor)
MISUSE = 2
_INTERRUPTED = 130


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="mmcompat",
        description="Train mmdet configs on CPU clusters and current PyTorch, on the right labels.",
        epilog="`mmcompat COMMAND --help` gives an example of each.",
    )
    parser.add_argument("--version", action="version", version=f"mmcompat {mmcompat.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.__name__.rpartition(".")[2],
            help=(command.__doc__ or "").partition("\n")[0],
            description=command.__doc__,
            epilog=f"example:\n  {command.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)

    args, unknown = parser.parse_known_args(argv)
    if "tool_flags" in args:
        args.tool_flags = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    if argv is None:  # as a program of its own, not inside another
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if args.command == "train":
            take_sigterm()
    sys.path.insert(0, os.getcwd())  # as under `python -m`, for a config's own modules
    warnings.filterwarnings("ignore", module="mm(?!compat)|torch")
    try:
        return int(args.run(args))
    except UserError as error:
        print(f"mmcompat: error: {printable(str(error))}", file=sys.stderr)
        return MISUSE
    except KeyboardInterrupt:
        return _INTERRUPTED

"""Running mmdet's own tool under torchrun."""

from __future__ import annotations

import argparse
import contextlib
import functools
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import uuid

import psutil

from mmcompat.distributed import job
from mmcompat.errors import UserError
from mmcompat.interfaces import Library


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nproc", type=positive, metavar="N", help="ranks on this node (default: one a GPU, or 1)")
    nodes = parser.add_argument_group("several nodes", "Run the same command on each, with its own --node-rank.")
    nodes.add_argument("--nnodes", type=positive, default=1, metavar="N", help="nodes in the job")
    nodes.add_argument("--node-rank", "--node_rank", type=int, metavar="I", help="this node's number, from 0")
    nodes.add_argument("--master-addr", "--master_addr", metavar="HOST", help="node 0's address")
    nodes.add_argument("--master-port", "--master_port", type=positive, metavar="PORT", help="default: 29500")
    parser.set_defaults(tool_flags=[])


def launch(tool: str, tool_arguments: list[str], args: argparse.Namespace, max_restarts: int = 0) -> int:
    """The job's exit status."""
    with tempfile.TemporaryDirectory(prefix=f"mmcompat-{uuid.uuid4().hex}-") as folder:
        os.environ[job.FOLDER_VARIABLE] = folder
        try:
            job.note("started")
            status = _run_torchrun(tool, tool_arguments, args, max_restarts)
            was_stopped = job.noted_at("saved") or (status and job.noted_at("stopping"))
            return job.STOPPED_STATUS if was_stopped else status
        finally:
            del os.environ[job.FOLDER_VARIABLE]


@functools.lru_cache(maxsize=None)
def take_sigterm() -> None:
    """Pass SIGTERM to the ranks and let them save. torchrun's own handler would kill them after 30 s.

    Call this before anything starts a thread, since only later threads inherit the mask.
    """

    def forward() -> None:
        while signal.sigwait({signal.SIGTERM}):
            if job.folder() is None:
                os._exit(job.STOPPED_STATUS)
            job.note("stopping")
            for rank in psutil.Process().children():
                with contextlib.suppress(psutil.Error):
                    rank.terminate()

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=forward, daemon=True).start()


def _run_torchrun(tool: str, tool_arguments: list[str], args: argparse.Namespace, max_restarts: int) -> int:
    import torch
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    ranks = args.nproc or torch.cuda.device_count() or 1
    if ranks * args.nnodes > 1:
        # Last, so that it also ends a flag that takes a list.
        tool_arguments = [*tool_arguments, "--launcher", "pytorch"]
    options = [f"--nproc_per_node={ranks}", f"--max_restarts={max_restarts}", "--monitor_interval=1", *_nodes(args)]
    command = torchrun.parse_args([*options, "-m", "mmcompat.cli.rank", tool, *tool_arguments])
    logging.disable(logging.ERROR)  # the ranks say what went wrong; torchrun's account of it buries theirs
    try:
        torchrun.run(command)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0 and not job.noted_at("stopping"):
            name = signal.Signals(-failure.exitcode).name
            hint = " That usually means that the node ran out of memory." if name == "SIGKILL" else ""
            print(f"mmcompat: error: rank {rank} was ended by {name}.{hint}", file=sys.stderr)
        return max(1, int(failure.exitcode))
    except SignalException as error:
        return 128 + int(error.sigval)
    finally:
        logging.disable(logging.NOTSET)
    return 0


def _nodes(args: argparse.Namespace) -> list[str]:
    if args.nnodes == 1:
        return ["--master_addr=127.0.0.1", f"--master_port={args.master_port or _free_port()}"]
    if args.master_addr is None or args.node_rank not in range(args.nnodes):
        raise UserError(f"--nnodes {args.nnodes} needs --master-addr, and a --node-rank from 0 to {args.nnodes - 1}.")
    where = [f"--master_addr={args.master_addr}", f"--master_port={args.master_port or 29500}"]
    return [f"--nnodes={args.nnodes}", f"--node_rank={args.node_rank}", *where]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def library() -> Library:
    """Imported late, with torch, so that `--help` is quick."""
    from mmcompat.integrations import installed_library

    return installed_library()

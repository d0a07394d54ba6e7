"""Running a library's own tool under torchrun."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from mmcompat.distributed import job
from mmcompat.distributed.network import LOOPBACK, is_this_machine, route
from mmcompat.errors import UserError
from mmcompat.interfaces import Config, DetectionLibrary, Engine, Library
from mmcompat.versions import installed, satisfied

_LAST_CALL = 15  # seconds that MIN nodes wait for more
_HOST_IS_LATE = 300
_launches = itertools.count()


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _node_counts(text: str) -> range:
    least, most = map(positive, (text.split(":", 1) * 2)[:2])
    if least > most:
        raise argparse.ArgumentTypeError(f"{text!r} is not N or MIN:MAX")
    return range(least, most + 1)


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nproc", type=positive, metavar="N", help="ranks on this node (default: one a GPU, or 1)")
    nodes = parser.add_argument_group("several nodes", "Run the same command on each, with its own --node-rank.")
    counts = "nodes in the job. With MIN:MAX they may come and go, and need no --node-rank"
    nodes.add_argument("--nnodes", type=_node_counts, default=range(1, 2), metavar="N|MIN:MAX", help=counts)
    nodes.add_argument("--node-rank", "--node_rank", type=int, metavar="I", help="this node's number, from 0")
    nodes.add_argument("--master-addr", "--master_addr", metavar="HOST", help="node 0's address")
    nodes.add_argument("--master-port", "--master_port", type=positive, metavar="PORT", help="default: 29500")


def default_ranks() -> int:
    """Once the config is read, which may choose the CPU."""
    import torch

    return 1 if engine().on_cpu() else max(1, torch.cuda.device_count())


def launch(
    tool: Path,
    tool_arguments: list[str],
    args: argparse.Namespace,
    max_restarts: int = 0,
    told: dict[str, str] | None = None,
) -> int:
    """The job's exit status. `told` goes into the ranks' environment."""
    is_elastic = len(args.nnodes) > 1
    with tempfile.TemporaryDirectory(prefix="mmcompat-") as folder:
        told = {**(told or {}), job.FOLDER_VARIABLE: folder, job.LAUNCHER_VARIABLE: str(os.getpid())}
        os.environ.update(told := {**told, job.ELASTIC_VARIABLE: "1" * is_elastic})
        try:
            status = _run_torchrun(tool, tool_arguments, args, max_restarts)
            was_stopped = (job.noted("saved") and not is_elastic) or (status and job.noted("stopping"))
            return job.STOPPED_STATUS if was_stopped else status
        finally:
            for name in told:
                del os.environ[name]


@functools.lru_cache(maxsize=None)
def take_sigterm() -> None:
    """Pass SIGTERM to the ranks and let them save. torchrun's own handler would kill them after 30 s.

    Call this before anything starts a thread, since only later threads inherit the mask.
    """

    def forward() -> None:
        while signal.sigwait({signal.SIGTERM}):
            if not job.is_ours():
                os._exit(job.STOPPED_STATUS)
            job.note("stopping")
            for rank in (ranks := psutil.Process().children()):
                with contextlib.suppress(psutil.Error):
                    rank.terminate()
            if os.environ.get(job.ELASTIC_VARIABLE):
                while any(map(_is_alive, ranks)):
                    time.sleep(0.02)
                shutil.rmtree(job.folder() or "", ignore_errors=True)
                os._exit(job.STOPPED_STATUS)  # on its way out, torchrun would close the job for the other nodes too

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=forward, daemon=True).start()


def _is_alive(process: psutil.Process) -> bool:
    """Without waiting for it, which would take its exit status from torchrun."""
    with contextlib.suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def _run_torchrun(tool: Path, tool_arguments: list[str], args: argparse.Namespace, max_restarts: int) -> int:
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError

    ranks = args.nproc or default_ranks()
    if ranks * args.nnodes[-1] > 1:
        # Last, so that it also ends a flag that takes a list.
        tool_arguments = [*tool_arguments, "--launcher", "pytorch"]
    options = [f"--nproc_per_node={ranks}", f"--max_restarts={max_restarts}", "--monitor_interval=1", *_nodes(args)]
    command = torchrun.parse_args([*options, "-m", "mmcompat.cli.rank", str(tool), *tool_arguments])
    logging.disable(logging.ERROR)  # the ranks say what went wrong; torchrun's account of it buries theirs
    try:
        torchrun.run(command)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0 and not job.noted("stopping"):
            name = signal.Signals(-failure.exitcode).name
            hint = " That usually means that the node ran out of memory." if name == "SIGKILL" else ""
            print(f"mmcompat: error: rank {rank} was ended by {name}.{hint}", file=sys.stderr)
        return max(1, int(failure.exitcode))
    except SignalException as error:
        return 128 + int(error.sigval)
    except (RendezvousError, RuntimeError, TimeoutError) as error:
        if args.nnodes[-1] == 1:
            raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UserError(
            f"This node cannot meet the others at {args.master_addr} ({cause}). That node has to be reachable, and to "
            "stay in the job until its end."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    return 0


def _nodes(args: argparse.Namespace) -> list[str]:
    least, most, port = args.nnodes[0], args.nnodes[-1], args.master_port or 29500
    name = f"--rdzv_id=mmcompat-{next(_launches)}"
    if most == 1:
        return [name, f"--master_addr={LOOPBACK}", f"--master_port={_store(LOOPBACK, args.master_port or 0).port}"]
    if args.master_addr is None or (least == most and args.node_rank not in range(most)):
        numbered = f", and a --node-rank from 0 to {most - 1}" * (least == most)
        raise UserError(f"A job of several nodes needs --master-addr{numbered}.")
    if least == most:
        if args.node_rank == 0:
            _store("localhost", port)
        return [
            name,
            f"--nnodes={most}",
            f"--node_rank={args.node_rank}",
            f"--master_addr={args.master_addr}",
            f"--master_port={port}",
        ]
    is_host = is_this_machine(args.master_addr) and _is_free(port) if args.node_rank is None else args.node_rank == 0
    # With torch's default, a node that joins never learns where the ranks' store is.
    os.environ.setdefault("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    options = [name, f"--nnodes={least}:{most}", "--rdzv_backend=c10d", f"--rdzv_endpoint={args.master_addr}:{port}"]
    options.append(f"--rdzv_conf=is_host={int(is_host)},last_call_timeout={_LAST_CALL},read_timeout={_HOST_IS_LATE}")
    own_address = args.master_addr if is_host else route(args.master_addr)[1]  # its name may not resolve elsewhere
    return options + [f"--local_addr={own_address}"] * satisfied("torch>=2")


@functools.lru_cache(maxsize=None)
def _store(address: str, port: int) -> Any:
    """It lasts until the command ends, so a node that is ahead never finds it closing."""
    from mmcompat.distributed.meeting import serve_store

    try:
        return serve_store(address, port)
    except (OSError, RuntimeError) as error:
        raise UserError(f"Port {port} is not free on this node. Choose another with --master-port.") from error


def _is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server(("", port)):
        return True
    return False


def engine() -> Engine:
    """Imported late, with torch, so that `--help` is quick."""
    from mmcompat.integrations.engine.engines import installed_engine

    if installed("mmcv") is None:
        raise UserError("mmcv is not installed. Install mmcompat with its extra `mmdet2` or `mmdet3`.")
    return installed_engine()


def library_of(config: Config) -> Library:
    from mmcompat.integrations import required_library

    return required_library(config)


def library(config: Config = None) -> DetectionLibrary:
    """mmdet."""
    from mmcompat.integrations import installed_mmdet

    return installed_mmdet(config)

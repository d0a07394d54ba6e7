"""How ranks meet: the store, the attempt that they belong to, and the process group."""

from __future__ import annotations

import contextlib
import datetime
import os
import resource
import socket
import time
import uuid
from typing import Any

import torch
import torch.distributed as dist

from mmcompat import settings
from mmcompat.distributed import job, peers
from mmcompat.distributed.network import LOOPBACK, choose_interface
from mmcompat.errors import UserError
from mmcompat.versions import satisfied

_ARRIVAL = datetime.timedelta(minutes=15)
_kept: list[Any] = []  # rank 0's store serves the others for as long as it is referenced


def start(backend: str, timeout: Any = None, **options: Any) -> None:
    """Collective, from torch's variables in the environment."""
    job.end_with_launcher()
    _allow_many_peers()
    if not isinstance(timeout, datetime.timedelta):
        timeout = datetime.timedelta(seconds=timeout or settings.current().peer_timeout)
    if options.get("init_method", "env://") != "env://" or "store" in options:  # a way of the user's own
        dist.init_process_group(backend, timeout=timeout, **options)
        return
    options = {key: value for key, value in options.items() if key not in ("init_method", "rank", "world_size")}
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    try:
        store = _this_attempt(_connect(rank, max(timeout, _ARRIVAL)), rank, size)
        address = choose_interface(store, rank, size)
        if size > 1:
            peers.watch(store, address, rank, size, is_impatient=backend != "gloo" or job.can_restart())
    except (RuntimeError, OSError) as error:
        raise peers.PeerLost(
            f"The ranks did not all meet at {os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')} "
            f"({str(error).splitlines()[0][:200]}). Check that every node was started and can reach that address, "
            "and that no other job uses the port."
        ) from error
    if backend == "nccl":
        require_a_gpu_each(store, size, torch.cuda.device_count())
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout, **options)


def serve_store(address: str, port: int) -> Any:
    """torch's later stores on this port, torchrun's included, share this server. Port 0 picks a free one."""
    options: dict[str, Any] = dict(is_master=True, timeout=_ARRIVAL, wait_for_workers=False, multi_tenant=True)
    if address == LOOPBACK and satisfied("torch>=2.1"):  # by itself it listens on every interface
        listener = socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
        port, options["master_listen_fd"] = listener.getsockname()[1], listener.detach()
        if satisfied("torch>=2.4,<2.8"):  # whose default server takes no socket
            options["use_libuv"] = False
    elif not port:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port = probe.getsockname()[1]
    return dist.TCPStore(address, port, **options)


def _connect(rank: int, timeout: datetime.timedelta) -> Any:
    """Not by torch's `rendezvous`, which in some versions prefixes keys with this node's own count of restarts."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return serve_store(address, port)
    return dist.TCPStore(address, port, timeout=timeout)


def _this_attempt(store: Any, rank: int, size: int) -> Any:
    """torchrun's store outlives a restart, with the addresses of the ranks before it.

    So each rank draws a ticket, which no earlier rank had, and rank 0 answers it with a new prefix.
    """
    if rank:
        attempt = store.get(f"mmcompat/ticket {store.add('mmcompat/tickets', 1)}").decode()
        store.add(f"{attempt}/arrived", 1)
    else:
        attempt, answered, deadline = uuid.uuid4().hex, 0, time.monotonic() + _ARRIVAL.total_seconds()
        while (arrived := 1 + store.add(f"{attempt}/arrived", 0)) < size:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{arrived} of {size} came")
            for answered in range(answered + 1, store.add("mmcompat/tickets", 0) + 1):  # noqa: B020
                store.set(f"mmcompat/ticket {answered}", attempt)
            time.sleep(0.02)
    prefixed = dist.PrefixStore(attempt, store)
    _kept.append(store)
    return prefixed


def require_a_gpu_each(store: Any, size: int, gpus: int) -> None:
    """Collective, through the store. Ranks that a launcher gave different GPUs do not count against each other."""
    seen = [socket.gethostname(), *(os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "NCCL_HOSTID"))]
    seen.append(str(getattr(torch.cuda.get_device_properties(0), "uuid", "")) if torch.cuda.is_available() else "")
    if store.add(f"ranks on {seen}", 1) > gpus:
        store.set("too many ranks", str(gpus))
    if store.add("counted", 1) == size:
        store.set("all counted", store.compare_set("too many ranks", "", "no"))
    if (found := store.get("all counted").decode()) != "no":
        raise UserError(
            f"A node runs more ranks than it has GPUs, which is {found}. Start at most {found} a node, as with "
            f"--nproc {found}, or stay on the CPU with mmcompat_cfg = dict(device='cpu')."
        )


def _allow_many_peers() -> None:
    """Gloo connects every pair of ranks in every group, unless it is told to wait until a pair is used."""
    os.environ.setdefault("TORCH_GLOO_LAZY_INIT", "1")
    with contextlib.suppress(ValueError, OSError):  # older torch cannot wait
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

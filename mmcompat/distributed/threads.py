"""How many compute threads a CPU rank gets."""

from __future__ import annotations

import contextlib
import os

import psutil

from mmcompat import settings
from mmcompat.distributed import cores
from mmcompat.log import say_once

_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
# Copied at import, before mmdet writes defaults of its own into the environment.
_environment = dict(os.environ)
_agreed_share: int | None = None


def agree_on_shares(may_pin: bool) -> None:
    """Collective. Launchers bind ranks in many ways, so the ranks compare what each really has."""
    from mmcompat.distributed import group

    global _agreed_share
    own = cores.own_allowance()
    everyone = group.from_every_rank(own)
    _agreed_share = cores.share(own, everyone)
    sharing = [rank for rank, other in enumerate(everyone) if other.host == own.host and other.cores & own.cores]
    is_unbound = all(everyone[rank].cores == own.cores for rank in sharing) and 1 < len(sharing) <= len(own.cores)
    asked = settings.current().threads or max(_count_in(name) for name in _COUNT_VARIABLES)
    if may_pin and settings.current().pin and is_unbound and asked <= len(own.cores) // len(sharing):
        _pin(cores.part_of(own, sharing.index(group.rank()), len(sharing), cores.memory_node))


def _count_in(variable: str) -> int:
    return int(_environment[variable]) if _environment.get(variable, "").isdigit() else 1


def _pin(cpus: set[int]) -> None:
    """Each thread has a mask of its own. Later ones, and loader workers, inherit it."""
    for thread in psutil.Process().threads() if hasattr(os, "sched_setaffinity") else ():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread.id, cpus & os.sched_getaffinity(thread.id))


def own_cores() -> int:
    if _agreed_share is not None:
        return _agreed_share
    own = cores.own_allowance()
    return cores.share(own, [own] * int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def threads_beside_workers(own: int, loader_workers: int) -> int:
    """Workers idle through most of a CPU step, so they get a core each but at most a quarter of all."""
    return own - min(loader_workers, own // 4)


def allot(loader_workers: int = 0) -> None:
    import torch

    count = settings.current().threads
    if count is None:
        by_torchrun = _torchrun_set_the_count()
        users_variables = _COUNT_VARIABLES[1:] if by_torchrun else _COUNT_VARIABLES
        if any(name in _environment for name in users_variables):
            return
        count = threads_beside_workers(own_cores(), loader_workers)
        # Any other count than the default came from torch.set_num_threads.
        if not by_torchrun:
            count = min(count, torch.get_num_threads())
        elif torch.get_num_threads() > 1:
            return
    torch.set_num_threads(count)
    say_once(f"compute threads a rank: {count} (cores a rank: {own_cores()}, loader workers: {loader_workers})")


def _torchrun_set_the_count() -> bool:
    """torchrun writes OMP_NUM_THREADS=1 when it is unset. The environment that it was started with tells."""
    if _environment.get("OMP_NUM_THREADS") != "1" or "TORCHELASTIC_RUN_ID" not in _environment:
        return False
    with contextlib.suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            started_with = ancestor.environ()
            if "TORCHELASTIC_RUN_ID" not in started_with:
                return "OMP_NUM_THREADS" not in started_with
    return True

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


def agree_on_shares() -> None:
    """Collective. Launchers bind ranks in many ways, so the ranks compare what each really has."""
    from mmcompat.distributed.group import from_every_rank

    global _agreed_share
    own = cores.own_allowance()
    _agreed_share = cores.share(own, from_every_rank(own))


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

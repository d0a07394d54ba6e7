"""Bringing the files that ranks wrote on their own disks to rank 0's."""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Container

import psutil

from mmcompat.distributed import group

_CLOCK_SLACK = 2


def move_to_first_rank(folder: str, appended: Container[str] = ()) -> None:
    """Collective. Each rank names its own folder. Where that is rank 0's anyway, nothing moves."""
    if group.world_size() == 1:
        return
    own, sign = Path(folder).expanduser(), group.from_rank(0, f".mmcompat-{uuid.uuid4().hex}")
    if group.rank() == 0:
        own.mkdir(parents=True, exist_ok=True)
        (own / sign).touch()
    is_first_here = group.ranks_sharing((group.node_name(), str(own.absolute())))[0] == group.rank()
    # Older files are another run's, in which other images may have been this node's.
    since = psutil.Process().create_time() - _CLOCK_SLACK
    is_apart = is_first_here and own.is_dir() and sign not in os.listdir(own)
    files = [path for path in own.iterdir() if path.is_file() and path.stat().st_mtime >= since] if is_apart else []
    for sender, names in enumerate(group.gather([path.name for path in files]) or ()):
        for name in map(os.path.basename, names):
            with open(own / name, "ab" if name in appended else "wb") as file:
                group.send_file(file, sender, 0)
    for path in files:
        with open(path, "rb") as file:
            group.send_file(file, group.rank(), 0)
        path.unlink()
    if group.rank() == 0:
        (own / sign).unlink()

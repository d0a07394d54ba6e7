"""One training job a work_dir. The claim is a lock, which ends with its process however that ends."""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import sys
import time
from pathlib import Path
from typing import IO

from mmcompat.distributed import group
from mmcompat.errors import UserError

_FILE = ".mmcompat.lock"


class Claim:
    def __init__(self, work_dir: str, job_name: str) -> None:
        """Collective. Rank 0 goes first, and then one rank of each node, whose disk may be another."""
        self._file: IO[str] | None = None
        path, job_name = Path(work_dir, _FILE), job_name.partition(" ")[0]
        is_first_here = group.ranks_sharing((group.node_name(), os.path.abspath(path)))[0] == group.rank()
        for has_turn in (group.rank() == 0, is_first_here and group.rank() > 0):
            for owner in group.distinct(filter(None, [self._take(path, job_name) if has_turn else None])):
                self.release()
                raise UserError(f"{work_dir} is in use by {owner}. Stop that job, or give this one another work_dir.")

    @property
    def is_held(self) -> bool:
        """By this rank. Past rank 0, that shows a disk which rank 0 does not see."""
        return self._file is not None

    def release(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _take(self, path: Path, job_name: str) -> str | None:
        """The other job that has it, if any."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = open(path, "a+", errors="replace")  # noqa: SIM115 - until `release`
        except OSError:  # saving says what is wrong with the folder
            return None
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, a forked worker does not inherit it
        except OSError as error:
            with file:
                if error.errno not in (errno.EACCES, errno.EAGAIN):  # a file system without locks
                    return None
                time.sleep(0.1)  # its holder may be writing
                file.seek(0)
                name, _, owner = file.read().partition("\n")
            return None if name == job_name else owner or "another job"
        since, command = time.strftime("%Y-%m-%d %H:%M"), " ".join(sys.argv)[:300]
        user = os.environ.get("USER") or f"user {os.getuid()}"
        file.truncate(0)
        file.write(f"{job_name}\n{user}'s process {os.getpid()} on {socket.gethostname()}, since {since} ({command})")
        file.flush()
        self._file = file
        return None

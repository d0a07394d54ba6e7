"""Jobs on two nodes, with a disk each, to which something happens at a seeded moment."""

from __future__ import annotations

import random
import re
import sys
import time
from pathlib import Path
from typing import Callable

import psutil

from devtools.installed import dialect, shipped
from devtools.nodes import Node, cluster
from mmcompat.checkpoints.latest import SaveLocations, search

# What happens, and whether the job has as many nodes afterwards.
EVENTS = dict(rank=True, agent=True, node=True, link=True, death=False, leave=False, join=False)
PEER_TIMEOUT = 15
_PATIENCE = 400


class Job:
    def __init__(self, config: Path, folder: Path, nodes: list[Node], size: str, by_torchrun: bool) -> None:
        self._config, self.folder, self.nodes, self._size, self._by_torchrun = config, folder, nodes, size, by_torchrun
        folder.mkdir(parents=True)

    def start(self, node: Node) -> None:
        master, number = self.nodes[0].address, node.number
        flags = [self._config, "--work-dir", self.folder / f"disk{number}", *dialect.seed_flags(0)]
        if self._by_torchrun:
            meeting = [f"--rdzv_endpoint={master}:29400", f"--rdzv_conf=is_host={int(not number)},last_call_timeout=15"]
            launcher = ["-m", "torch.distributed.run", f"--nnodes={self._size}", "--max_restarts=9", *meeting]
            launcher += ["--rdzv_backend=c10d", f"--local_addr={node.address}", shipped("tools", "train.py")]  # type: ignore[list-item]
            command = [*launcher, *flags, "--launcher", "pytorch"]
        else:
            place = [
                "--nnodes",
                self._size,
                "--master-addr",
                master,
                *["--node-rank", number] * (":" not in self._size),
            ]
            command = ["-m", "mmcompat", "train", *flags, *place, "--max-restarts", 9]
        node.start([sys.executable, "-u", *command], self.folder / f"log{number}")

    def logs(self) -> str:
        return "\n".join(f"{log}:\n{log.read_text(errors='replace')}" for log in sorted(self.folder.glob("log?")))

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition() and self.nodes[0].started[-1].poll() is None:
            assert time.monotonic() < deadline, f"the job hangs: see {self.folder}"
            time.sleep(0.05)

    def newest(self) -> tuple[tuple[int, int], str]:
        """Epochs and iterations done, and the file."""
        while True:
            try:
                found = [search(SaveLocations(str(disk)))[0] for disk in self.folder.glob("disk?")]
                return max(((each.progress, each.path) for each in found if each), default=((0, 0), ""))
            except FileNotFoundError:  # a save has just replaced it
                continue


def run(config: Path, folder: Path, event: str | None, delay: float, by_torchrun: bool = False) -> str:
    """The event comes `delay` seconds after the first checkpoint. Gives the last one."""
    with cluster(2) as nodes:
        size, first = "2" if EVENTS.get(event or "", True) else "1:2", nodes[0]
        job = Job(config, folder, nodes, size, by_torchrun)
        for node in nodes[: 1 if event == "join" else 2]:
            job.start(node)
        if event:
            job.wait_for(lambda: list(folder.glob("disk?/epoch_*.pth")))
            time.sleep(delay)
            assert first.started[-1].poll() is None, f"the job ended before its event: see {folder}"
            epochs_done = job.newest()[0][0]
            _happen(event, job, random.Random(delay))
        job.wait_for(lambda: False)
        stayed = nodes[: 1 if event in ("death", "leave") else 2]
        assert [node.started[-1].wait(_PATIENCE) for node in stayed] == [0] * len(stayed), f"it failed: see {folder}"
        if event:
            resumed = [int(epoch) for epoch in re.findall(r"(?i)resumed epoch:? (\d+)", job.logs())]
            assert resumed and min(resumed) >= epochs_done, f"a finished checkpoint was lost: see {folder}"
        return job.newest()[1]


def _happen(event: str, job: Job, chance: random.Random) -> None:
    node = job.nodes[1]
    if event == "rank":
        psutil.Process(chance.choice(job.nodes).started[-1].pid).children()[0].kill()
    elif event == "agent":
        ranks = psutil.Process(node.started[-1].pid).children(recursive=True)
        node.started[-1].kill()
        time.sleep(2)
        assert not [each for each in ranks if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    elif event == "leave":
        node.started[-1].terminate()
    elif event != "join":
        node.plug(False)  # so that, as after a power cut, no connection is closed
        if event != "link":
            node.kill()
        time.sleep(PEER_TIMEOUT * chance.uniform(1.1, 1.8) * (event != "death"))
        node.plug(event != "death")
    if event in ("agent", "node", "join"):
        job.start(node)

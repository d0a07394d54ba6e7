"""The cores that a process may really use, and its share of them among ranks."""

from __future__ import annotations

import dataclasses
import os
import socket
from pathlib import Path
from typing import Sequence


@dataclasses.dataclass(frozen=True)
class Allowance:
    host: str
    # Physical cores in the affinity mask, each named by its hardware threads.
    cores: frozenset[str]
    # Caps in cores, by the cgroup or Slurm task that sets each. Processes that name the same one share it.
    caps: dict[str, float] = dataclasses.field(default_factory=dict)


def own_allowance() -> Allowance:
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = frozenset(_read(Path(topology.format(cpu))) or str(cpu) for cpu in cpus)
    caps = cgroup_quotas(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    if os.environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        caps[f"slurm task {os.environ.get('SLURM_PROCID')}"] = int(os.environ["SLURM_CPUS_PER_TASK"])
    return Allowance(socket.gethostname(), cores, caps)


def cgroup_quotas(root: Path, membership: str) -> dict[str, float]:
    """The CPU quota of the process's cgroup and of each one above it, for cgroups v1 and v2."""
    quotas = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(path.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / ("cpu" if controllers else "") / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = " ".join(_read(folder / file) for file in files).split()
            if len(numbers) == 2 and numbers[0].isdigit():
                quotas[str(folder)] = int(numbers[0]) / int(numbers[1])
    return quotas


def share(own: Allowance, ranks: Sequence[Allowance]) -> int:
    """Whole cores for one of `ranks`. A core or a cap is divided among the ranks that have it."""
    neighbours = [other for other in ranks if other.host == own.host]
    cores = sum(1 / sum(core in other.cores for other in neighbours) for core in own.cores)
    caps = [cap / sum(name in other.caps for other in neighbours) for name, cap in own.caps.items()]
    return max(1, int(min([cores, *caps]) + 1e-6))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

"""The cores that a process may really use, and its share of them among ranks."""

from __future__ import annotations

import dataclasses
import os
import re
import socket
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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
    caps = cgroup_quotas(_CGROUPS, _read(_MEMBERSHIP))
    return Allowance(socket.gethostname(), cores, {**caps, **slurm_caps(os.environ)})


def slurm_caps(env: Mapping[str, str]) -> dict[str, float]:
    """`--cpus-per-task` is for one task. mpirun's ranks are a task each, and torchrun's share theirs.

    A batch script is no task, though it has a task's variables: what it starts shares the node's allocation.
    """
    caps: dict[str, float] = {}
    mpi_rank = env.get("OMPI_COMM_WORLD_RANK", env.get("PMI_RANK"))
    is_task = env.get("SLURM_STEP_ID", "").isdigit() and int(env["SLURM_STEP_ID"]) < 2**31
    if env.get("SLURM_CPUS_ON_NODE", "").isdigit() and mpi_rank is None:  # mpirun's own step is of one task
        caps["slurm node"] = int(env["SLURM_CPUS_ON_NODE"])
    if env.get("SLURM_CPUS_PER_TASK", "").isdigit():
        each = int(env["SLURM_CPUS_PER_TASK"])
        tasks_here = re.match(r"\d*", env.get("SLURM_NTASKS_PER_NODE") or env.get("SLURM_TASKS_PER_NODE", ""))
        if tasks_here and tasks_here.group() and (mpi_rank is not None or not is_task):
            caps["slurm tasks"] = each * int(tasks_here.group())
        elif mpi_rank is not None or is_task or not caps:
            caps[f"slurm task {mpi_rank or env.get('SLURM_PROCID')}"] = each
    return caps


def cgroup_quotas(root: Path, membership: str) -> dict[str, float]:
    """In cores."""
    quotas = {}
    for folder, is_version_1 in _cgroups(root, membership, "cpu"):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        numbers = " ".join(_read(folder / file) for file in files).split()
        if len(numbers) == 2 and numbers[0].isdigit():
            quotas[str(folder)] = int(numbers[0]) / int(numbers[1])
    return quotas


def cgroup_memory(root: Path = _CGROUPS, membership: str | None = None) -> list[int]:
    """The limits, in bytes."""
    folders = _cgroups(root, _read(_MEMBERSHIP) if membership is None else membership, "memory")
    limits = [_read(folder / ("memory.limit_in_bytes" if is_old else "memory.max")) for folder, is_old in folders]
    return [int(limit) for limit in limits if limit.isdigit()]


def _cgroups(root: Path, membership: str, controller: str) -> Iterator[tuple[Path, bool]]:
    """The process's own and each one above it, with whether that is of version 1."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            for level in (relative, *relative.parents):
                yield root / (controller if controllers else "") / level, bool(controllers)


def part_of(own: Allowance, place: int, count: int, memory_node_of: Callable[[int], int]) -> set[int]:
    """The hardware threads of one of `count` ranks: a run of whole cores, in the order of their NUMA nodes."""
    cores = sorted(map(_numbers, own.cores), key=lambda threads: (memory_node_of(threads[0]), threads))
    return {cpu for core in cores[place * len(cores) // count : (place + 1) * len(cores) // count] for cpu in core}


def memory_node(cpu: int) -> int:
    return next((int(node.name[4:]) for node in Path(f"/sys/devices/system/cpu/cpu{cpu}").glob("node[0-9]*")), 0)


def _numbers(listed: str) -> list[int]:
    """Of the kernel's '0-1,8'."""
    runs = [list(map(int, run.split("-"))) for run in listed.split(",")]
    return [number for run in runs for number in range(run[0], run[-1] + 1)]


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

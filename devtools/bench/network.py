"""Two nodes of one core each, on a slow link, against a lone rank. It needs root and iproute2."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Iterator

from devtools.bench import jobs
from devtools.bench.table import Options, Row
from devtools.forked import free_port
from devtools.nodes import cluster

_LINKS = (("500mbit", "exact"), ("200mbit", "exact"), ("200mbit", "bf16"), ("200mbit", "low-rank"))


def measure(folder: Path, options: Options) -> Iterator[Row]:
    for title in filter(re.compile(options.models).search, ("SOLOv2 R50", "DetectoRS HTC R50")):
        for size in options.sizes:
            jobs.prepare(folder, jobs.config_of(title) or {}, size)
            for rate, way in (link for link in _LINKS if re.search(options.links, " ".join(link))):
                row, sent = _on_a_link(folder, rate, way, options.rounds)
                yield row._replace(name=f"{title}, {size[0]}×{size[1]}, {rate}, {way}: {sent / 1e6:.1f} MB a step")


def _on_a_link(folder: Path, rate: str, way: str, rounds: int) -> tuple[Row, float]:
    with cluster(2, rate) as nodes:
        shared = dict(MASTER_ADDR=nodes[0].address, MASTER_PORT=str(free_port()), WORLD_SIZE="2", LOCAL_RANK="0")
        alone, pair = jobs.Worker(folder, "train", {}), []
        for node in nodes:
            env = dict(shared, RANK=str(node.number), GROUP_RANK=str(node.number), LOCAL_WORLD_SIZE="1")
            placed = functools.partial(node.command, has_one_core=True)
            pair.append(jobs.Worker(folder, "train", dict(gradients=way), 1, env, placed))
        before: list[int] = []
        jobs.in_turns([[alone], pair], rounds, lambda: before.append(nodes[0].bytes_sent()))
        slowest = list(map(max, zip(*(worker.seconds for worker in pair))))
        return Row("", alone.seconds, slowest), (nodes[0].bytes_sent() - before[0]) / rounds

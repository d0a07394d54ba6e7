"""Pretend nodes: network namespaces on one switch, which reach nothing else. It needs root and iproute2."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import uuid
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from devtools.forked import kill_tree

_WIRE = "wire"


def _call(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


class Node:
    def __init__(self, namespace: str, number: int) -> None:
        self.namespace, self.number, self.address = namespace, number, f"192.0.2.{number + 1}"
        self.started: list[subprocess.Popen[bytes]] = []

    def command(self, words: Sequence[Any], has_one_core: bool = False) -> list[str]:
        cores = sorted(os.sched_getaffinity(0))
        pin = ["taskset", "-c", str(cores[self.number % len(cores)])] * has_one_core
        return ["ip", "netns", "exec", self.namespace, *pin, *map(str, words)]

    def start(
        self, words: Sequence[Any], log: Path, env: Mapping[str, str] | None = None, has_one_core: bool = False
    ) -> subprocess.Popen[bytes]:
        with open(log, "a") as output:
            variables = {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})}
            command = self.command(words, has_one_core)
            self.started.append(subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=variables))
        return self.started[-1]

    def plug(self, is_in: bool) -> None:
        """At the switch, so that the node's own interface and routes stay."""
        switch = self.namespace.rpartition("-")[0]
        _call(
            "ip", "-n", switch, "link", "set", f"port{self.number}", *(["master", "switch"] if is_in else ["nomaster"])
        )

    def kill(self) -> None:
        for process in self.started:
            if process.poll() is None:
                kill_tree(process.pid)
                process.wait()

    def bytes_sent(self) -> int:
        return int(
            json.loads(_call("ip", "-n", self.namespace, "-s", "-j", "link", "show", _WIRE))[0]["stats64"]["tx"][
                "bytes"
            ]
        )


@contextlib.contextmanager
def cluster(count: int, rate: str | None = None) -> Iterator[list[Node]]:
    """`rate` is each node's, as tc writes it: '500mbit'."""
    switch = f"mmc{uuid.uuid4().hex[:8]}"
    nodes = [Node(f"{switch}-{number}", number) for number in range(count)]
    with contextlib.ExitStack() as cleanup:
        for name in (switch, *(node.namespace for node in nodes)):
            _call("ip", "netns", "add", name)
            cleanup.callback(_call, "ip", "netns", "delete", name)
        _call("ip", "-n", switch, "link", "add", "switch", "up", "type", "bridge")
        for node in nodes:
            cleanup.callback(node.kill)
            here, port = ("-n", node.namespace), f"port{node.number}"
            _call(
                "ip",
                "-n",
                switch,
                "link",
                "add",
                port,
                "up",
                "type",
                "veth",
                "peer",
                "name",
                _WIRE,
                "netns",
                node.namespace,
            )
            _call("ip", *here, "address", "add", f"{node.address}/24", "dev", _WIRE)
            for device in (_WIRE, "lo"):
                _call("ip", *here, "link", "set", device, "up")
            node.plug(True)
            if rate:
                _call("tc", *here, *f"qdisc add dev {_WIRE} root tbf rate {rate} burst 256kb latency 100ms".split())
        yield nodes

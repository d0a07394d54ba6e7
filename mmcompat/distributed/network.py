"""The network interface that Gloo tells its peers about.

Left alone, Gloo takes the address of the host's name, which Debian and Ubuntu map to 127.0.1.1.
"""

from __future__ import annotations

import ipaddress
import os
import socket
from typing import Any

import psutil

LOOPBACK = "127.0.0.1"


def choose_interface(store: Any, rank: int, world_size: int) -> str:
    """Collective, through the store. Gives the address at which the other ranks reach this one."""
    master, own = route(os.environ["MASTER_ADDR"])
    store.set(f"mmcompat/master as seen by {rank}", master)
    if os.environ.get("LOCAL_WORLD_SIZE") == str(world_size):
        own = LOOPBACK
        os.environ.setdefault("NCCL_SOCKET_IFNAME", _interface_of(own) or "lo")
    elif _is_loopback(own):
        # This is the master's node. Its right address is the one by which other nodes reached it.
        seen = (store.get(f"mmcompat/master as seen by {other}").decode() for other in reversed(range(world_size)))
        own = next((address for address in seen if not _is_loopback(address)), own)
    own = LOOPBACK if _is_loopback(own) else own
    if not os.environ.get("GLOO_SOCKET_IFNAME") and (interface := _interface_of(own)):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    return own


def is_this_machine(host: str) -> bool:
    address, own = route(host)
    return address == own or _is_loopback(address)


def route(host: str) -> tuple[str, str]:
    """The host's address, and ours towards it. Connecting a UDP socket sends nothing."""
    for family, kind, _, _, address in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return str(address[0]), probe.getsockname()[0]
        except OSError:
            continue
    return LOOPBACK, LOOPBACK


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.partition("%")[0]).is_loopback


def _interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, listed in interfaces if address in (entry.address for entry in listed)), None)

"""Noticing that a peer is gone, and saying so."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import select
import socket
import sys
import threading
import time
import uuid
from typing import Any, Iterator

from mmcompat import settings
from mmcompat.distributed import group
from mmcompat.errors import UserError

_BEAT, _RESTING, _WORKING, _ALARM = b".", b"r", b"w", b"!"
_GRACE = 8  # seconds for a rank to end by itself, with its own message
_LONGEST_CUT = 40  # seconds, for a job that restarts or holds GPUs
_ARRIVAL = 900
_LOST = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting|(Read|Write) (error|timeout)|pair closure"
    r"|Connection refused|Connection timed out|No route to host|Network is unreachable|failed to connect"
)
_SILENCE = re.compile(r"[Tt]imed out|timeout|No route to host|Network is unreachable")


class PeerLost(UserError):
    pass


@contextlib.contextmanager
def peer_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _LOST.search(str(error)) or not re.search("(?i)gloo|pair closure", str(error)):
            raise
        if _SILENCE.search(str(error).partition("\n")[0]):
            what = f"did not answer within {settings.current().peer_timeout:g} s (mmcompat_cfg's peer_timeout)"
        else:
            what = "has ended, or its connection broke. Its own output has the cause"
        raise PeerLost(f"Another rank {what}.") from error


class Watch:
    """Each rank holds a connection to its two neighbours in a ring, and ends when one is lost.

    NCCL would wait for ever, and Gloo until the step's end. A dead process closes its connection, a cut link times
    out in the kernel, and a stopped process falls silent.
    """

    def __init__(self, links: dict[socket.socket, int], rank: int) -> None:
        self._links, self._rank = links, rank
        self._timeout = settings.current().peer_timeout
        self._interval = min(2, self._timeout / 5)
        self._is_resting = False
        self._resting: set[socket.socket] = set()  # peers that need no one, and may leave

    def set_resting(self, is_resting: bool) -> None:
        self._is_resting = is_resting
        self._tell(_RESTING if is_resting else _WORKING)

    def run(self) -> None:
        cause = self._wait_for_loss()
        self._tell(_ALARM)
        time.sleep(_GRACE)
        if cause and not self._is_resting:
            print(f"mmcompat: error: {cause}", file=sys.__stderr__, flush=True)
            os._exit(1)  # the main thread is inside a collective, which nothing interrupts

    def _tell(self, message: bytes) -> None:
        for link in list(self._links):
            with contextlib.suppress(OSError):  # reading says the same
                link.send(message, socket.MSG_DONTWAIT)

    def _wait_for_loss(self) -> str | None:
        silence, next_beat = dict.fromkeys(self._links, 0.0), 0.0
        while self._links:
            if time.monotonic() >= next_beat:
                self._tell(_BEAT)
                next_beat = time.monotonic() + self._interval
                # Counted in beats, so that a pause of this process itself is not held against its peer.
                silence = {link: silence[link] + self._interval for link in self._links}
            poller = select.poll()
            for link in self._links:
                poller.register(link, select.POLLIN)
            ready = dict(poller.poll(1000 * max(0, next_beat - time.monotonic())))
            for link, peer in list(self._links.items()):
                if link.fileno() in ready:
                    silence[link] = 0
                    if cause := self._hear(link, peer):
                        return cause
                elif silence[link] > self._timeout:
                    return _silent(self._rank, peer)
        return None

    def _hear(self, link: socket.socket, peer: int) -> str | None:
        try:
            heard = link.recv(4096)
        except ConnectionError:
            heard = b""
        except OSError:
            return _silent(self._rank, peer)
        if _RESTING in heard or _WORKING in heard:
            (self._resting.add if heard.rfind(_RESTING) > heard.rfind(_WORKING) else self._resting.discard)(link)
        if not heard and link in self._resting:
            del self._links[link]
        elif not heard or _ALARM in heard:
            return "Another rank has ended, or its connection broke. Its own output has the cause."
        return None


def _silent(rank: int, peer: int) -> str:
    return (
        f"rank {rank} has stopped hearing from rank {peer} (see mmcompat_cfg's peer_timeout). "
        "It is stalled, or the network between them is down."
    )


_watches: list[Watch] = []


def watch(store: Any, address: str, rank: int, size: int, is_impatient: bool) -> None:
    """Collective, through the store."""
    token, following = uuid.uuid4().hex, (rank + 1) % size
    with socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as listener:
        store.set(f"watch {rank}", f"{address} {listener.getsockname()[1]} {token}")
        host, port, their_token = store.get(f"watch {following}").decode().split()
        forward = socket.create_connection((host, int(port)), _ARRIVAL)
        forward.sendall(their_token.encode())
        listener.settimeout(_ARRIVAL)
        while (backward := listener.accept()[0]).recv(len(token), socket.MSG_WAITALL) != token.encode():
            backward.close()
    longest_cut = min(settings.current().peer_timeout, _LONGEST_CUT if is_impatient else 10**6)
    for link in (forward, backward):
        link.settimeout(None)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * longest_cut))
    _watches.append(Watch({forward: following, backward: (rank - 1) % size}, rank))
    threading.Thread(target=_watches[-1].run, daemon=True).start()
    atexit.register(_rest_unless_failed)


def _rest_unless_failed() -> None:
    if not hasattr(sys, "last_value"):  # which an uncaught exception leaves
        set_resting(True)
        group.close()


def leave_without_rest() -> None:
    """After a failure, which may yet be caught and turned into an exit status."""
    atexit.unregister(_rest_unless_failed)


def set_resting(is_resting: bool) -> None:
    """A resting rank may leave, and does not mind who else does."""
    for each in _watches:
        each.set_resting(is_resting)


def forget() -> None:
    """For a forked process, whose parent goes on watching."""
    _watches.clear()

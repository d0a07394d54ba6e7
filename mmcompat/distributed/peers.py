"""Noticing that a peer is gone, and saying so."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
import threading
import time
from typing import Any, Iterator

from mmcompat import settings
from mmcompat.errors import UserError

_FINISHED = 2**40
_LOST = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting|(Read|Write) (error|timeout)|pair closure"
)


class PeerLost(UserError):
    pass


@contextlib.contextmanager
def peer_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        found = _LOST.search(str(error))
        if not found or not re.search("gloo|pair closure", str(error)):
            raise
        if "imed out" in found.group() or "timeout" in found.group():
            what = f"did not answer within {settings.current().peer_timeout:g} s (mmcompat_cfg's peer_timeout)"
        else:
            what = "has ended, or its connection broke. Its own output has the cause"
        raise PeerLost(f"Another rank {what}.") from error


class Heartbeat:
    """Each rank counts up in the store and watches the next one. A stopped process or a cut link falls silent.

    A peer that dies closes its sockets, which Gloo reports by itself.
    """

    def __init__(self, store: Any, rank: int, world_size: int) -> None:
        self._store, self._rank, self._watched = store, rank, (rank + 1) % world_size
        self._timeout = settings.current().peer_timeout
        self._interval = min(5, self._timeout / 5)
        self._silent_for = 0.0
        self._over = threading.Event()
        self._exchanger = threading.Thread(target=self._exchange, daemon=True)

    def start(self) -> None:
        self._exchanger.start()
        # A thread of its own, because a call to the store blocks when the link is cut.
        threading.Thread(target=self._watch, daemon=True).start()
        atexit.register(self._finish)

    def _exchange(self) -> None:
        last = None
        with contextlib.suppress(RuntimeError):  # the store ends with the process that serves it
            while not self._over.wait(self._interval):
                self._store.add(f"mmcompat/beat {self._rank}", 1)
                count = self._store.add(f"mmcompat/beat {self._watched}", 0)
                if count != last or count >= _FINISHED:
                    last, self._silent_for = count, 0
            self._store.add(f"mmcompat/beat {self._rank}", _FINISHED)
        self._over.set()

    def _watch(self) -> None:
        # Counted in ticks, so that a pause of this process itself is not held against its peer.
        while self._silent_for <= self._timeout:
            time.sleep(self._interval)
            if self._over.is_set():
                return
            self._silent_for += self._interval
        print(
            f"mmcompat: error: rank {self._rank} has not heard from rank {self._watched} for {self._timeout:g} s "
            "(mmcompat_cfg's peer_timeout). It is stalled, or the network between them is down.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)  # the main thread is inside a collective, which nothing interrupts

    def _finish(self) -> None:
        self._over.set()
        self._exchanger.join(2)

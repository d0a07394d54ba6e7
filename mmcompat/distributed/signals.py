"""SIGTERM, which asks a rank to stop between two steps."""

from __future__ import annotations

import functools
import os
import signal
import threading

_forking = threading.local()


class StopRequest:
    """SIGTERM's handler, from its making until `release`."""

    def __init__(self) -> None:
        self.is_made = False
        _keep_handler_from_children()
        self._former = signal.signal(signal.SIGTERM, self)

    def __call__(self, *_: object) -> None:
        self.is_made = True

    def release(self) -> None:
        signal.signal(signal.SIGTERM, self._former or signal.SIG_DFL)


@functools.lru_cache(maxsize=None)
def _keep_handler_from_children() -> None:
    """A pool, such as VOC's metric forks, ends its workers with SIGTERM and then waits for them.

    The signal is held over the fork, since one that came before the child had dropped our handler would be lost.
    """

    def hold() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def release_in_child() -> None:
        if isinstance(handler := signal.getsignal(signal.SIGTERM), StopRequest):
            handler.release()
        let_through()

    os.register_at_fork(before=hold, after_in_parent=let_through, after_in_child=release_in_child)


def heed_sigterm_from_parent_only() -> None:
    """For a loader worker. Slurm and torchrun signal every process, and its death would stop the rank's save."""
    if not hasattr(signal, "sigwaitinfo"):
        return

    def wait(parent: int) -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, args=(os.getppid(),), daemon=True).start()

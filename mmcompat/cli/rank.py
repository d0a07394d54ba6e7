"""One rank: `python -m mmcompat.cli.rank TOOL ARGS` runs a library's own tool with mmcompat on."""

from __future__ import annotations

import logging
import runpy
import signal
import sys

from mmcompat import terminal
from mmcompat.distributed import job
from mmcompat.distributed.peers import PeerLost
from mmcompat.errors import UserError
from mmcompat.log import say
from mmcompat.recipes.mistakes import config_mistakes


def main() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # inherited from the launcher
    job.end_with_launcher()
    if job.noted("mistake") or job.noted("stopping"):
        sys.exit(1)  # this restart is not wanted
    if job.restarts():
        say(f"restart {job.restarts()} after a failure", logging.WARNING)
    tool = sys.argv.pop(1)
    try:
        with terminal.taken_over(), config_mistakes():  # before mmcv's import, at which it takes the streams
            runpy.run_path(tool, run_name="__main__")
    except UserError as error:
        if not job.noted("training") and not isinstance(error, PeerLost):
            job.note("mistake")
        raise
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)  # without a traceback from every rank


if __name__ == "__main__":
    main()

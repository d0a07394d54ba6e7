import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from devtools.forked import kill_tree
from devtools.installed import dialect
from tests.support import once, tiny


@once
@pytest.mark.parametrize("command, flags", [("train", []), ("rehearse", ["--steps", "100000"])])
def test_ctrl_c_leaves_no_process(command, flags, shapes, tmp_path):
    draft = tiny(shapes, epochs=1000)
    dialect.set_loaders(draft.settings, batch_size=2, workers=1)
    arguments = [command, str(draft.write(tmp_path / "config.py")), "--nproc", "2", *flags]
    with open(tmp_path / "output", "w") as output:
        job = psutil.Popen(
            [sys.executable, "-m", "mmcompat", *arguments],
            cwd=tmp_path,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            # A shell starts a background job, such as this test's, with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        deadline = time.monotonic() + 240
        while len(family := job.children(recursive=True)) < 4:  # two ranks, and a loader worker each
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        time.sleep(1)  # into training
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
        assert job.wait(120) == 128 + signal.SIGINT
        psutil.wait_procs(family, 30)
        assert [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE] == []
    finally:
        if job.poll() is None:
            kill_tree(job.pid)
    assert "]: Traceback" not in (tmp_path / "output").read_text()

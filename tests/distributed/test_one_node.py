"""What a job on one node opens, holds and leaves behind."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from devtools import forked
from devtools.installed import dialect
from mmcompat.versions import satisfied
from tests.support import passes, stops, tiny, tool


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_it_is_closed_owns_its_work_dir_and_ends_with_its_launcher(shapes, tmp_path):
    draft, log, work_dir = tiny(shapes, epochs=5000), tmp_path / "log", tmp_path / "run"
    dialect.set_loaders(draft.settings, batch_size=2, workers=1)
    draft.settings["mmcompat_cfg"] = dict(validate=False)
    command = ["-m", "mmcompat", "train", draft.write(tmp_path / "long.py"), "--nproc", "2", "--work-dir", work_dir]
    short = tiny(shapes)
    short.settings["mmcompat_cfg"] = dict(validate=False)
    with open(log, "w") as output:
        job = subprocess.Popen([sys.executable, "-u", *command], stdout=output, stderr=subprocess.STDOUT)
    try:
        launcher = psutil.Process(job.pid)
        while job.poll() is None and not any(path.stat().st_size for path in work_dir.glob(".*.lock")):
            time.sleep(0.2)  # until then, children may also be the programs that it asks for their versions
        while job.poll() is None and len(family := launcher.children(recursive=True)) < 4:
            time.sleep(0.2)
        assert job.poll() is None, log.read_text()[-3000:]
        ranks = launcher.children()
        listening = {c.laddr.ip for each in (launcher, *ranks) for c in each.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"} or not satisfied("torch>=2.1")
        if len(os.sched_getaffinity(0)) == 2 == psutil.cpu_count(logical=False):
            assert sorted(rank.cpu_affinity() for rank in ranks) == [[cpu] for cpu in sorted(os.sched_getaffinity(0))]
        second = tool("train", short.write(tmp_path / "short.py"), "--work-dir", work_dir, ranks=1)
        assert any(f"process {rank.pid}" in stops(second, "is in use", "long.py") for rank in ranks)
        job.kill()
        job.wait()
        psutil.wait_procs(family, 10)
        assert not list(filter(is_alive, family))
    finally:
        forked.kill_tree(job.pid) if job.poll() is None else None
    passes(tool("train", tmp_path / "short.py", "--work-dir", work_dir, ranks=1))


@pytest.mark.parametrize("ending, status", [("os._exit(0)", 1), ("peers.set_resting(True)", 0)])
def test_a_rank_that_no_collective_would_wake_ends_with_its_peer(ending, status, tmp_path):
    (tmp_path / "rank.py").write_text(
        f"""
import os, time
from mmcompat.distributed import group, meeting, peers
peers._GRACE = 0.1
meeting.start("gloo")
group.barrier()
{ending} if group.rank() == 2 else time.sleep(4 + group.rank())
"""
    )
    outcome = forked.run_script(tmp_path / "rank.py", [], forked.torchrun_environment(5))
    assert outcome.statuses[0] == status, outcome.output

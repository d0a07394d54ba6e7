"""Two nodes in network namespaces. Each one's host name resolves to 127.0.1.1, as on Debian."""

import os
import shutil
import subprocess
import sys
import time
import uuid

import pytest

from devtools.forked import kill_tree
from devtools.installed import dialect
from tests.support import once, resume_flags, same_weights, scores, tiny


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@pytest.fixture
def namespaces():
    names = [f"mmc{uuid.uuid4().hex[:8]}" for _ in range(2)]
    try:
        try:
            for name in names:
                ip("netns", "add", name)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs iproute2 and the right to make network namespaces")
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
        for number, name in enumerate(names, 1):
            ip("-n", name, "addr", "add", f"192.0.2.{number}/24", "dev", "wire")
            for device in ("wire", "lo"):
                ip("-n", name, "link", "set", device, "up")
        yield names
    finally:
        for name in names if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def train_on_both(namespaces, folder, work_dirs, *flags, meanwhile=None):
    jobs = []
    for node, name in enumerate(namespaces):
        hosts = folder / f"hosts{node}"
        hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 node{node}\n192.0.2.{2 - node} node{1 - node}\n")
        prepare = f'hostname node{node} && mount --bind "$0" /etc/hosts && exec "$@"'
        train = [sys.executable, "-u", "-m", "mmcompat", "train", folder / "config.py", "--work-dir", work_dirs[node]]
        place = ["--nnodes", "2", "--node-rank", str(node), "--master-addr", "node0"]
        command = [
            "ip",
            "netns",
            "exec",
            name,
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            prepare,
            hosts,
            *train,
            *place,
            *flags,
        ]
        with open(folder / f"log{node}", "w") as log:
            jobs.append(
                subprocess.Popen(
                    command, stdout=log, stderr=subprocess.STDOUT, env=dict(os.environ, OMP_NUM_THREADS="1")
                )
            )
    try:
        if meanwhile:
            meanwhile()
        return [job.wait(300) for job in jobs], [(folder / f"log{node}").read_text() for node in range(2)]
    finally:
        for job in jobs:
            if job.poll() is None:
                kill_tree(job.pid)


@once
def test_train_evaluate_and_resume_from_one_nodes_disk(namespaces, shapes, tmp_path):
    draft = tiny(shapes, epochs=2)
    draft.settings["checkpoint_config"]["interval"] = 1
    draft.write(tmp_path / "config.py")
    statuses, logs = train_on_both(namespaces, tmp_path, [tmp_path / "a", tmp_path / "b"], *dialect.seed_flags(0))
    assert statuses == [0, 0] and scores(logs[0]), logs[0][-3000:]
    shutil.copy(tmp_path / "a/epoch_1.pth", tmp_path / "b")
    statuses, logs = train_on_both(namespaces, tmp_path, [tmp_path / "c", tmp_path / "b"], *resume_flags())
    assert statuses == [0, 0], logs[0][-3000:]
    assert same_weights(tmp_path / "a/epoch_2.pth", tmp_path / "c/epoch_2.pth")


@once
def test_a_cut_link_ends_both_with_a_message(namespaces, shapes, tmp_path):
    draft = tiny(shapes, epochs=500)
    draft.settings["mmcompat_cfg"] = dict(peer_timeout=10)
    draft.settings["log_config"]["interval"] = 1
    draft.write(tmp_path / "config.py")

    def cut_once_it_trains():
        deadline = time.monotonic() + 200
        while "loss_cls: " not in (tmp_path / "log0").read_text() and time.monotonic() < deadline:
            time.sleep(0.2)
        ip("-n", namespaces[0], "link", "set", "wire", "down")

    statuses, logs = train_on_both(namespaces, tmp_path, [tmp_path / "a", tmp_path / "b"], meanwhile=cut_once_it_trains)
    assert statuses == [1, 1]
    assert all("peer_timeout" in log.partition("mmcompat: error:")[2] and "Traceback" not in log for log in logs), logs

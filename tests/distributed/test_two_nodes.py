"""Two nodes in network namespaces. Each one's host name resolves to 127.0.1.1, as on Debian."""

import contextlib
import shutil
import subprocess
import sys
import time

import pytest

from devtools import kills, outages
from devtools.installed import dialect
from devtools.nodes import cluster
from mmcompat.checkpoints.loading import load
from mmcompat.recipes.shapes import draw_dataset
from tests.support import once, resume_flags, same_weights, scores, tiny


@pytest.fixture
def nodes():
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(cluster(2))
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs iproute2 and the right to make network namespaces")
        yield made


def on_both(nodes, folder, command, *flags, meanwhile=None):
    for node in nodes:
        hosts, number = folder / f"hosts{node.number}", node.number
        hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 node{number}\n{nodes[1 - number].address} node{1 - number}\n")
        named = [
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            f'hostname node{number} && mount --bind "$0" /etc/hosts && exec "$@"',
            hosts,
        ]
        place = ["--nnodes", 2, "--node-rank", number, "--master-addr", "node0"]
        own = [flag[number] if isinstance(flag, list) else flag for flag in flags]
        (folder / f"log{number}").write_text("")
        node.start(
            [*named, sys.executable, "-u", "-m", "mmcompat", command, folder / "config.py", *place, *own],
            folder / f"log{number}",
        )
    if meanwhile:
        meanwhile()
    return [node.started[-1].wait(300) for node in nodes], [(folder / f"log{n}").read_text() for n in range(2)]


def train_on_both(nodes, folder, work_dirs, *flags, **options):
    return on_both(nodes, folder, "train", "--work-dir", work_dirs, *flags, **options)


@once
def test_train_evaluate_and_resume_from_one_nodes_disk(nodes, shapes, tmp_path):
    draft = tiny(shapes, epochs=2)
    draft.settings["checkpoint_config"]["interval"] = 1
    draft.write(tmp_path / "config.py")
    statuses, logs = train_on_both(nodes, tmp_path, [tmp_path / "a", tmp_path / "b"], *dialect.seed_flags(0))
    assert statuses == [0, 0] and scores(logs[0]), logs[0][-3000:]
    shutil.copy(tmp_path / "a/epoch_1.pth", tmp_path / "b")
    statuses, logs = train_on_both(nodes, tmp_path, [tmp_path / "c", tmp_path / "b"], *resume_flags())
    assert statuses == [0, 0], logs[0][-3000:]
    assert same_weights(tmp_path / "a/epoch_2.pth", tmp_path / "c/epoch_2.pth")


@once
def test_a_cut_link_ends_both_with_a_message(nodes, shapes, tmp_path):
    draft = tiny(shapes, epochs=500)
    draft.settings["mmcompat_cfg"] = dict(peer_timeout=10)
    draft.settings["log_config"]["interval"] = 1
    draft.write(tmp_path / "config.py")

    def cut_once_it_trains():
        deadline = time.monotonic() + 200
        while "loss_cls: " not in (tmp_path / "log0").read_text() and time.monotonic() < deadline:
            time.sleep(0.2)
        nodes[0].plug(False)

    statuses, logs = train_on_both(nodes, tmp_path, [tmp_path / "a", tmp_path / "b"], meanwhile=cut_once_it_trains)
    assert statuses == [1, 1]
    assert all("peer_timeout" in log.partition("mmcompat: error:")[2] and "Traceback" not in log for log in logs), logs


@once
def test_a_rehearsal_measures_the_link(nodes, shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["mmcompat_cfg"] = dict(trial=False)
    draft.write(tmp_path / "config.py")
    statuses, logs = on_both(nodes, tmp_path, "rehearse", "--steps", 2)
    assert statuses == [0, 0] and all("Mbit/s" in log and "dict(gradients=" in log for log in logs), logs


@once
@pytest.mark.parametrize("event, by_torchrun, epochs", [("rank", True, 12), ("leave", False, 12), ("join", False, 48)])
def test_an_elastic_job_goes_on(event, by_torchrun, epochs, nodes, tmp_path):
    config = kills.small_job(draw_dataset(tmp_path, 24, 3), epochs).write(tmp_path / "config.py")
    last = load(outages.run(config, tmp_path / "job", event, 0.5, by_torchrun))["meta"]
    assert (last["epoch"], last["mmcompat"]["world_size"]) == (epochs, 1 if event == "leave" else 2)
    assert (tmp_path / "job/disk1/spare.pth").exists()

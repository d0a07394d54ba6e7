"""Kill ranks, launchers and nodes, cut the link and change the number of nodes, at seeded moments."""

from __future__ import annotations

import argparse
import concurrent.futures
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Sequence

import psutil

from devtools import outages
from devtools.forked import kill_tree
from devtools.installed import dialect
from mmcompat.checkpoints.loading import load
from mmcompat.cli.demo import small_solov2
from mmcompat.interfaces import Data
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.recipes.shapes import draw_dataset

_PATIENCE = 240
_EPOCHS = 12


def saving_every_epoch(draft: ConfigDraft) -> ConfigDraft:
    """And keeping one, so that removing the old before the new is whole would lose everything."""
    config = draft.settings
    (config.get("checkpoint_config") or config["default_hooks"]["checkpoint"]).update(interval=1, max_keep_ckpts=1)
    return draft


def run_job(config: Path, work_dir: Path, moments: Sequence[str | float], chance: random.Random | None = None) -> int:
    """A moment is 'save', or seconds after an attempt starts to train. Returns how many came before the job's end."""
    chance, log = chance or random.Random(0), work_dir.with_suffix(".log")
    flags = ["--nproc", "2", "--max-restarts", str(len(moments)), "--work-dir", str(work_dir)]
    command = [sys.executable, "-u", "-m", "mmcompat", "train", str(config), *flags, *dialect.seed_flags(0)]
    foreign = set(work_dir.glob("*.pth"))
    with open(log, "w") as output:
        job = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    def wait_for(condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while job.poll() is None and not condition():
            assert time.monotonic() < deadline, f"the job hangs:\n{log.read_text()[-3000:]}"
            time.sleep(0.001)
        return job.poll() is None

    def furthest() -> int:
        """Every checkpoint that has its name is whole."""
        return max((load(path)["meta"]["iter"] for path in set(work_dir.glob("epoch_*.pth")) - foreign), default=0)

    kills, reached = 0, 0
    try:
        for moment in moments:
            if not wait_for(lambda: _attempts_training(log) > kills):  # noqa: B023
                break
            if moment == "save":
                left = set(work_dir.glob(".epoch*.partial"))
                wait_for(lambda: set(work_dir.glob(".epoch*.partial")) - left)  # noqa: B023
            else:
                time.sleep(float(moment))
            ranks = sorted(psutil.Process(job.pid).children(), key=lambda rank: rank.pid) if job.poll() is None else []
            if len(ranks) < 2:
                break
            ranks[0 if moment == "save" else chance.randrange(2)].kill()
            kills += 1
            psutil.wait_procs(ranks, _PATIENCE)
            assert furthest() >= reached, "a finished checkpoint was lost"
            reached = furthest()
        wait_for(lambda: False)
    finally:
        if job.poll() is None:
            kill_tree(job.pid)
    assert job.wait() == 0, log.read_text()[-3000:]
    return kills


def _attempts_training(log: Path) -> int:
    time.sleep(0.05)
    return log.read_text(errors="replace").count("Checkpoints will be saved to")


def small_job(data: Data, epochs: int) -> ConfigDraft:
    draft = saving_every_epoch(small_solov2(data, epochs))
    draft.settings["model"]["backbone"].update(stem_channels=8, base_channels=8)
    draft.settings["model"]["neck"].update(in_channels=[8, 16, 32, 64])
    draft.settings["mmcompat_cfg"] = dict(peer_timeout=outages.PEER_TIMEOUT, trial=False, threads=1)
    return draft


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first job's seed, to go on from an earlier call")
    parser.add_argument("--at-once", type=int, default=1, help="jobs at a time")
    args, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="mmcompat-kills-"))
    data, kinds = draw_dataset(folder, 24, 3), ["saves", *outages.EVENTS]
    short, long = (small_job(data, epochs).write(folder / f"{epochs}.py") for epochs in (_EPOCHS, 4 * _EPOCHS))
    unbroken = load(outages.run(short, folder / "unbroken", None, 0))["state_dict"]

    def outcome(seed: int) -> str:
        chance, kind, work_dir = random.Random(seed), kinds[seed % len(kinds)], folder / str(seed)
        by_torchrun = seed // len(kinds) % 2 == 1 and kind != "saves"
        try:
            if kind == "saves":  # on one node
                run_job(short, work_dir, ["save", chance.uniform(0, 1), "save"], chance)
                last = load(work_dir / f"epoch_{_EPOCHS}.pth")
            else:  # a node takes long to start, and has to find the job still running
                last = load(
                    outages.run(long if kind == "join" else short, work_dir, kind, chance.uniform(0, 2), by_torchrun)
                )
            assert last["meta"]["epoch"] == _EPOCHS * (4 if kind == "join" else 1), "it did not finish"
            is_same = all(last["state_dict"][key].equal(unbroken[key]) for key in unbroken)
            assert is_same or not outages.EVENTS.get(kind, True), "the weights are not the unbroken run's"
        except (AssertionError, subprocess.TimeoutExpired) as error:
            return f"{seed:3} {kind:6} FAILED: {error}"
        shutil.rmtree(work_dir)
        return f"{seed:3} {kind:6} finished{' under plain torchrun' * by_torchrun}{', with the same weights' * is_same}"

    failures = 0
    with concurrent.futures.ThreadPoolExecutor(args.at_once) as pool:
        for line in pool.map(outcome, range(args.first, args.first + args.jobs)):
            failures += "FAILED" in line
            print(line, flush=True)
    print(f"{args.jobs - failures} of {args.jobs} jobs finished, and lost no checkpoint")
    if not failures:
        shutil.rmtree(folder)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

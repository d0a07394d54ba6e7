"""Kill ranks of `mmcompat train --max-restarts` at seeded moments, saves included."""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Sequence

import psutil

from devtools.forked import kill_tree
from devtools.installed import dialect
from mmcompat.checkpoints.loading import load
from mmcompat.cli.demo import small_solov2
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.recipes.shapes import draw_dataset

_PATIENCE = 240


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    wanted, chance = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder, epochs = Path(scratch), 8
        config = saving_every_epoch(small_solov2(draw_dataset(folder, 24, 3), epochs)).write(folder / "config.py")
        run_job(config, folder / "unbroken", [])
        unbroken = load(folder / f"unbroken/epoch_{epochs}.pth")["state_dict"]
        kills = 0
        while kills < wanted:
            moments = [chance.choice(["save", chance.uniform(0, 3), chance.uniform(0, 3)]) for _ in range(10)]
            work_dir = Path(tempfile.mkdtemp(dir=folder))
            made = run_job(config, work_dir, moments[: wanted - kills], chance)  # type: ignore[arg-type]
            weights = load(work_dir / f"epoch_{epochs}.pth")["state_dict"]
            assert all(weights[key].equal(unbroken[key]) for key in unbroken), "the weights are not the unbroken run's"
            kills += made
            print(f"{made} kills, {moments[:made].count('save')} in a save: finished with the unbroken run's weights")


if __name__ == "__main__":
    main()

"""Run the whole job in miniature, and estimate its time and memory.

It validates the data, trains a few steps that include the largest batch it finds, evaluates, saves and resumes.
All of that happens in a temporary folder, so the work_dir is not touched.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator

import psutil

from mmcompat.cli.launch import add_launch_arguments, engine, launch, library_of, positive
from mmcompat.distributed.cores import cgroup_memory
from mmcompat.interfaces import Duration, Schedule
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.recipes.reading import read_config

EXAMPLE = "mmcompat rehearse my_config.py --nproc 4"
_GIB = 2**30
_USABLE_MEMORY = 0.8
_FEWEST_STEPS_AN_EPOCH = 3
# As shares of a step's computing: what gradients are sent during, and the wait that is not worth compressing them for.
_HIDDEN, _LONGEST_WAIT = 0.4, 0.15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--steps", type=positive, default=10, metavar="N", help="steps to time (default: 10)")
    add_launch_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from mmcompat.training.hooks.rehearsal import REHEARSAL_KEY

    library = library_of(read_config(engine(), args.config))
    args.nnodes = args.nnodes[-1:]
    dialect, draft = library.dialect, ConfigDraft(library, args.config)
    config, duration = draft.settings, dialect.duration(draft.settings)
    config[REHEARSAL_KEY] = args.steps
    dialect.write_only_to_work_dir(config)
    with tempfile.TemporaryDirectory(prefix="mmcompat-rehearsal-") as scratch:
        folder = Path(scratch)
        for epochs, stage in ((1, "Validating, training, saving and evaluating"), (2, "Resuming")):
            print(f"{stage} ...", flush=True)
            # A long warm-up keeps these few steps as gentle as a real run's first.
            dialect.set_schedule(config, Schedule(epochs, warmup_iterations=10**6, evaluate_every=1, log_every=1))
            flags = [str(draft.write(folder / "rehearsal.py")), "--work-dir", str(folder / "run")]
            with _output_to(folder / "output.txt"):
                status = launch(
                    library.shipped("tools", "train.py"), flags + (dialect.resume_flags() if epochs == 2 else []), args
                )
            if status:
                output = (folder / "output.txt").read_text(errors="replace")
                print(
                    output[max(output.find("mmcompat: error:"), output.find("Traceback"), 0) :][-6000:], file=sys.stderr
                )
                return status
        print(_summary(json.loads((folder / "run/rehearsal.json").read_text()), duration))
    return 0


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """The ranks' too, which inherit the descriptors."""
    saved = [os.dup(stream) for stream in (1, 2)]
    with open(path, "w") as file:
        try:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
            yield
        finally:
            for stream, copy in zip((1, 2), saved):
                os.dup2(copy, stream)
                os.close(copy)


def _summary(facts: dict[str, Any], duration: Duration) -> str:
    from mmcompat.distributed.threads import own_cores

    steps = duration.length * (facts["epoch_length"] if duration.in_epochs else 1)
    evaluations, saves = (
        duration.length // every if every > 0 else 1 for every in (duration.evaluate_every, duration.save_every)
    )
    evaluation = facts["evaluation"] * facts["val_images"] / max(1, facts["evaluated"])
    seconds = facts["start"] + steps * facts["step"] + evaluations * evaluation + saves * facts["save"]
    rows = {
        "Peak memory a rank": f"{facts['peak'] / _GIB:.2f} GiB, and {facts['workers'] / _GIB:.2f} in its workers",
        "Speed": f"{facts['ranks'] * facts['batch_size'] / facts['step']:.2f} images a second",
        "Full schedule": f"about {datetime.timedelta(seconds=round(seconds))}, for {steps:,} steps",
    }
    if facts["gpu_peak"]:
        rows["Peak GPU memory"] = f"{facts['gpu_peak'] / _GIB:.2f} GiB. Use one rank a GPU."
    else:
        # Ranks use cores better than threads do, for as long as memory and the dataset's size allow.
        cores, by_data = own_cores(), facts["epoch_length"] * facts["ranks_here"] // _FEWEST_STEPS_AN_EPOCH
        by_memory = int(_USABLE_MEMORY * _memory() / (facts["peak"] + facts["workers"]))
        ranks = max(
            count for count in range(1, max(1, min(cores, by_memory, by_data)) + 1) if cores % count <= cores // 8
        )
        rows["Recommended here"] = f"--nproc {ranks}, with {cores // ranks} threads a rank"
        if ranks != facts["ranks_here"]:
            images = ranks * facts["batch_size"] * facts["ranks"] // facts["ranks_here"]
            rows["Recommended here"] += f". That makes a step {images} images: scale the learning rate"
    if facts.get("link"):
        rows["Link between nodes"] = f"{8 * facts['link'] / 1e6:,.0f} Mbit/s"
        rows["Waiting for it"] = f"{facts['waited'] / facts['step']:.0%} of a step"
        rows["Recommended for it"] = f"mmcompat_cfg = dict(gradients={recommended_way(facts)!r})"
    return "\n".join(
        ["The job validates, trains, evaluates, saves and resumes.", *(f"  {k:20}{v}" for k, v in rows.items())]
    )


def recommended_way(facts: dict[str, Any]) -> str:
    """The most exact one that leaves a step waiting little."""
    compute = facts["step"] - facts["waited"]
    exact = facts["gradient_bytes"] * 2 * (1 - 1 / facts["nodes"]) / facts["link"]
    waits = {"exact": exact - _HIDDEN * compute, "bf16": exact / 2 - _HIDDEN * compute}
    waits[facts["way"]] = facts["waited"]
    return next((way for way, wait in waits.items() if wait < _LONGEST_WAIT * compute), "low-rank")


def _memory() -> int:
    """What this job may have: the machine's, or its container's or Slurm's limit."""
    limits = [psutil.virtual_memory().available, *cgroup_memory()]
    if os.environ.get("SLURM_MEM_PER_NODE", "").isdigit():
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * 2**20 or limits[0])
    return int(min(limits))

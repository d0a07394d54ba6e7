"""Where a training run starts: one decision for all ranks, with no shared disk.

`saving` wrote the checkpoint, `checkpoints.latest` finds it, and each engine's own `resuming` puts it into a runner.
"""

from __future__ import annotations

import dataclasses
import io
import itertools
import logging
import math
import os
import sys
import time
import uuid
import zlib
from pathlib import Path
from typing import Any, Sequence

from mmcompat.checkpoints import latest, loading
from mmcompat.checkpoints.run_state import FEEDBACK_KEY, GRADIENTS_KEY, SavedRunState, meta_of, saved_state_of
from mmcompat.distributed import group, job
from mmcompat.distributed.claims import Claim
from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict
from mmcompat.log import say
from mmcompat.text import first_few
from mmcompat.training.run import Run

_CLOCK_SLACK = 3600  # between this node and a file server
_runs = itertools.count()  # a script may train twice, and the second time is no restart


@dataclasses.dataclass
class ResumeRequest:
    """What the config and the command line ask for."""

    resume_from: str | None
    automatic: bool
    locations: latest.SaveLocations


def decide(run: Run, request: ResumeRequest, seed: int) -> str | None:
    """Collective. The name to resume from, if any. Its content is then provided on every rank."""
    # A restart's ranks may be on other nodes, and need not count as restarted. One node that knows the job is enough.
    key = f"name-{zlib.crc32(ascii((sys.argv, request.locations.work_dir, next(_runs))).encode())}"
    known = group.distinct(filter(None, [job.noted(key)]))
    new_name = f"{uuid.uuid4().hex} {time.time():.0f}"
    job_name, first_seed, lineage = group.from_rank(0, ([*known, new_name][0], seed, uuid.uuid4().hex))
    run.claim = Claim(request.locations.work_dir, job_name)
    job.note(key, job_name)
    run.position.saved = SavedRunState(lineage=lineage, job=job_name, seed=first_seed, world_size=group.world_size())
    automatic, has_explicit = group.from_rank(0, (request.automatic, request.resume_from is not None))

    found = None
    if known:
        found = _newest(request, job_name, int(job_name.split()[1]) - _CLOCK_SLACK)
    if found is None and automatic and not has_explicit:
        found = _newest(request)
    name = share(run, found[1], found[0]) if found else share(run, request.resume_from)
    if name is None:
        if automatic:
            say("there is no checkpoint to resume from, so the run starts at its beginning")
        run.position.seed = seed
        return None

    checkpoint = run.shared_checkpoints[name]
    meta = {key: value for key, value in meta_of(checkpoint).items() if key not in (GRADIENTS_KEY, FEEDBACK_KEY)}
    if "iter" not in meta or "epoch" not in meta:
        raise UserError(f"{name} holds weights but no training state. To start from them, use load_from.")
    before = saved_state_of(meta) or SavedRunState()
    run.resumed_from, run.resumed = name, meta
    run.position.accumulated = checkpoint["meta"].pop(GRADIENTS_KEY, [])
    run.position.feedback = checkpoint["meta"].pop(FEEDBACK_KEY, {})
    if before.is_interim and Path(name).resolve().parent in [folder.resolve() for folder in request.locations.folders]:
        run.position.interim_checkpoint = name
    run.position.saved.sampler_seed, run.position.saved.choices = before.sampler_seed, before.choices
    run.position.saved.seed = first_seed if before.seed is None else before.seed
    run.position.saved.lineage = before.lineage if found and before.lineage else lineage
    run.position.seed = run.position.saved.seed + seed - first_seed
    say(f"resuming from {name}")
    return name


def share(run: Run, name: str | None, holder: int | None = None) -> str | None:
    """Collective. Every rank gets the file of the first rank that has one, so that none can start from another."""
    names = group.from_every_rank(name and os.fspath(name))
    if names[holder or 0] is None:
        return None
    if holder is None:
        has_file = group.from_every_rank(bool(name) and os.path.isfile(os.path.expanduser(name or "")))
        holder = has_file.index(True) if True in has_file else None
    name = names[holder or 0] or ""
    if holder is None or "://" in name:  # a URL, or absent everywhere, which upstream's loader says
        checkpoint = run.engine.read_checkpoint(name)
    elif group.world_size() == 1:
        checkpoint = loading.load(os.path.expanduser(name), "cpu", name)
    else:
        with open(os.path.expanduser(name), "rb") if group.rank() == holder else io.BytesIO() as file:
            group.send_file(file, holder)
            file.seek(0)
            checkpoint = loading.load(file, "cpu", name)
    # Hooks look for 'state_dict' before any wrapper is seen through.
    has_state = not isinstance(checkpoint, dict) or "state_dict" in checkpoint
    run.shared_checkpoints[name] = checkpoint if has_state else dict(state_dict=checkpoint, meta=meta_of(checkpoint))
    return name


def _newest(request: ResumeRequest, job_name: str = "", not_before: float = 0) -> tuple[int, str] | None:
    """The rank that holds it, and its path there."""
    place = (group.node_name(), os.path.abspath(request.locations.work_dir))
    is_first_here = group.ranks_sharing(place)[0] == group.rank()
    outcome: tuple[Any, Sequence[str], str] = (None, [], "")
    try:
        outcome = (*latest.search(request.locations, job_name, not_before), "") if is_first_here else outcome
    except UserError as error:
        outcome = (None, [], str(error))
    candidates, damaged_lists, refusals = zip(*group.from_every_rank(outcome))
    for refusal in filter(None, refusals):
        raise UserError(refusal)
    damaged = list(dict.fromkeys(path for paths in damaged_lists for path in paths))
    best = latest.newest([candidate for candidate in candidates if candidate])
    if damaged and best is None and not job_name:
        raise UserError(f"Every checkpoint is damaged: {first_few(damaged)}. Remove them to start again.")
    if damaged:
        say(f"skipped the damaged checkpoint {first_few(damaged)}", logging.WARNING)
    return None if best is None else (candidates.index(best), best.path)


def place_in_epoch(run: Run, epoch_length: int) -> tuple[int, bool]:
    """For a run in epochs: the iteration that it goes on at, and whether an epoch has changed its length."""
    meta = run.resumed or {}
    before = saved_state_of(meta) or SavedRunState()
    done = before.batches_into_epoch
    has_changed = meta["iter"] != meta["epoch"] * epoch_length + done or before.epoch_length not in (0, epoch_length)
    if has_changed:
        again = ", and the unfinished epoch starts again" if done else ""
        say(f"an epoch now has {epoch_length} iterations, so the schedule follows the epochs done{again}")
        done = 0
    run.position.batches_done_before = done
    if run.batches is not None:
        run.batches.skip = done
    return meta["epoch"] * epoch_length + done, has_changed


def is_rescaled(run: Run, saved_optimizer: ConfigDict | None, rate: float) -> bool:
    """Whether auto_scale_lr gives this run another base rate than the checkpoint's, for its first group."""
    groups = (saved_optimizer or {}).get("param_groups")
    if not groups or not (run.config.get("auto_scale_lr") or {}).get("enable"):
        return False
    return not math.isclose(groups[0].get("initial_lr", groups[0]["lr"]), rate)

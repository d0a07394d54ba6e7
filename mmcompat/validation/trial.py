"""Trying the job's last mile first: its own tool takes a step and evaluates, on a few samples, in an isolated process.

In that evaluation the model runs once. The metric then gets the labels as predictions, and has to find them perfect.
"""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import os
import re
from typing import Iterator, Sequence

from mmcompat import settings
from mmcompat.data.table import Table
from mmcompat.errors import is_out_of_memory
from mmcompat.findings import Entry, Severity
from mmcompat.interfaces import Config, ConfigDict, Library, Trial
from mmcompat.recipes.editing import dicts_in, plain
from mmcompat.validation.causes import explain
from mmcompat.validation.inputs import CheckedDataset
from mmcompat.validation.isolation import was_refused

EVALUATED_IMAGES = 12
_TRAINED_IMAGES = 32
_PERFECT = 0.99
_HEADLINE = re.compile(r"mAP$")
# The trial has no GPU, no connection and no autograd threads of its parent's.
_NOT_THE_JOBS = re.compile(r"(?i)cuda|needs a GPU|huggingface|offline|fork-based|process group")

current_trial: contextvars.ContextVar[Trial | None] = contextvars.ContextVar("trial", default=None)


def excerpts(
    datasets: Sequence[CheckedDataset], of_metrics: Sequence[Table], known_bad: set[str], batch_size: int
) -> dict[str, ConfigDict]:
    """Of each COCO file, the first images that have objects. A metric's own file keeps those that are evaluated."""
    chosen: dict[str, set[object]] = {}
    for dataset in sorted(
        (each for each in datasets if each.table.category_ids), key=lambda each: each.split != "train"
    ):
        labelled = {
            row["image_id"] for row in dataset.table.instances if row["category_id"] in dataset.table.category_ids
        }
        usable = sorted((s for s in dataset.samples if s.image not in known_bad), key=lambda s: s.id not in labelled)
        count = max(_TRAINED_IMAGES, 2 * batch_size) if dataset.split == "train" else EVALUATED_IMAGES
        chosen[os.path.realpath(dataset.table.source)] = {sample.id for sample in usable[:count]}
    evaluated = set().union(
        *(
            chosen.get(os.path.realpath(each.table.source), {s.id for s in each.samples[:EVALUATED_IMAGES]})
            for each in datasets
            if each.split != "train"
        )
    )
    found = {}
    for table in (*(each.table for each in datasets if each.table.category_ids), *of_metrics):
        ids = chosen.get(os.path.realpath(table.source), evaluated)
        rows = [row for row in table.content["annotations"] if row["image_id"] in ids]
        found[os.path.realpath(table.source)] = dict(
            table.content, images=[row for row in table.images if row["id"] in ids], annotations=rows
        )
    return found


def try_job(library: Library, config: Config, trial: Trial, batch_size: int) -> list[Entry]:
    """One image a step is quick. It may be too few for the model, so a failure in a step is tried again with more."""
    used = {key: plain(value) for key, value in config.items() if key in library.dialect.known_keys()}
    trial.epochs = _switching_epochs(library, config) if trial.training else ()
    for images in dict.fromkeys([1, min(batch_size, 8)]):
        attempt = dataclasses.replace(trial, images_a_step=images, scores={})
        current_trial.set(attempt)
        try:
            with settings.fixed(dataclasses.replace(settings.current(), device="cpu")):
                library.try_job(copy.deepcopy(config), attempt)
        except (Exception, SystemExit) as error:  # any part of it may be the user's own
            if attempt.stage != "training" or images == min(batch_size, 8):
                return [_failure(error, used, attempt)]
        else:
            break
    return list(_judge_score(attempt))


def _switching_epochs(library: Library, config: Config) -> list[int]:
    """Any number that a custom hook is given may count epochs, from the start or from the end."""
    try:
        last = library.dialect.duration(config).length - 1
    except (KeyError, TypeError):  # the tool says what is wrong
        return []
    options = [(key, value) for hook in dicts_in(config.get("custom_hooks")) for key, value in hook.items()]
    numbers = [value for key, value in options if type(value) is int and "epoch" in key]
    epochs = {each for n in numbers for each in (n - 1, n, last - n, last - n + 1)}
    has_hooks = any(key == "type" and value != "NumClassCheckHook" for key, value in options)
    return sorted(each for each in epochs.union([0] * has_hooks) if 0 <= each < last)  # they may set up in the first


def _failure(error: BaseException, config: ConfigDict, trial: Trial) -> Entry:
    key, text = explain(error, config)
    if was_refused(error) or is_out_of_memory(error) or _NOT_THE_JOBS.search(str(error)):
        return Entry("not-checked", "the trial of the job", text)
    given = f" It gives {', '.join(trial.scores)}." if "save_best" in text and trial.scores else ""
    return Entry("job-fails", key or "the job", f"while {trial.stage}: {text}{given}")


def _judge_score(trial: Trial) -> Iterator[Entry]:
    headlines = {name: score for name, score in trial.scores.items() if _HEADLINE.search(name)}
    if not (headlines and trial.is_score_exact and trial.objects) or min(headlines.values()) >= _PERFECT:
        return
    name = min(headlines, key=headlines.__getitem__)
    if headlines[name] < 0:
        cause = "COCO's summary needs 100 among `proposal_nums`"
    elif trial.labels_were_moved:
        cause = "the metric takes its labels from the pipeline, so LoadAnnotations has to come after Resize"
    else:
        cause = "the metric's annotations are not the ones that the dataset yields"
    entry = Entry("imperfect-score", name, f"it is {headlines[name]:.3f}, on {trial.objects} objects: {cause}")
    yield entry.at(Severity.ERROR) if headlines[name] < 0.5 else entry

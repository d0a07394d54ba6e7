"""Validating the splits of a run. `mmcompat check` and the runners both come here."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys
import time
from typing import Any, Sequence

from mmcompat import settings
from mmcompat.data.building import JobData, job_data
from mmcompat.data.formats import coco
from mmcompat.data.table import Unreadable
from mmcompat.distributed import group, threads
from mmcompat.errors import UserError
from mmcompat.findings import Entry, Severity, render
from mmcompat.interfaces import Config, Library, SplitPlan
from mmcompat.log import say
from mmcompat.recipes.editing import dicts_in, plain
from mmcompat.recipes.mistakes import config_mistakes
from mmcompat.scopes import holding
from mmcompat.structure import leaves, steps
from mmcompat.text import first_few
from mmcompat.validation import cache
from mmcompat.validation.checks import check_datasets, under_settings
from mmcompat.validation.describing import describe, model_facts
from mmcompat.validation.files import WorkShare
from mmcompat.validation.inputs import CheckedDataset
from mmcompat.validation.probing import outcome_of, own_random_state, spread
from mmcompat.validation.report import Report
from mmcompat.versions import installed

_PROBED_BATCHES = 3


def check_config(library: Library, config: Config, for_testing: bool, share: WorkShare) -> Report:
    """A training run does not use the test split, so there its errors are warnings."""
    plans = {plan.name: plan for plan in library.splits(config)}
    if not plans:
        raise UserError(f"{config.filename} has no dataset to check.")
    test = plans.pop("test", None)
    if for_testing and test is None:
        raise UserError(f"{config.filename} has no test split.")
    if test is not None and (for_testing or not plans):
        return validate(library, [test], config.get("model"), share)
    report = validate(library, list(plans.values()), config.get("model"), share)
    if test is not None and ("val" not in plans or test.config != plans["val"].config):
        extra = validate(library, [test], config.get("model"), share)
        known = set(report.entries)
        report.entries += [e.at(min(e.severity, Severity.WARNING)) for e in extra.entries if e not in known]
        report.summaries += extra.summaries
    return report


def validate_run(library: Library, plans: Sequence[SplitPlan], model: Any, data: JobData) -> None:
    """Collective: all ranks stop, or go on, together."""
    node = cache.digest(group.node_name(), _key(plans, model))
    nodes = group.from_every_rank(node)
    share = WorkShare(nodes[: group.rank()].count(node), nodes.count(node), threads.own_cores(), group.from_every_rank)
    report = validate(library, plans, model, share)
    if not report.ok:
        errors = [entry for entry in report.entries if entry.severity == Severity.ERROR]
        raise UserError(
            f"the data is not fit for this run.\n{render(errors)}\n`mmcompat check` gives the whole report."
        )
    data.known_bad.update(entry.image or "" for entry in report.entries if entry.is_skipped)
    data.validated_sources.update(summary.source for summary in report.summaries)
    say(f"data checked\n{report}", logging.INFO)


def validate(library: Library, plans: Sequence[SplitPlan], model: Any, share: WorkShare) -> Report:
    key = _key(plans, model)
    # One rank of each node looks at that node's files.
    cached = share.gather(_cached_report(key) if share.place == 0 else {})
    if None not in cached:
        return Report.from_json(cached[0])

    started = time.time_ns()
    with holding(job_data, JobData(tables={})) as data, own_random_state(), contextlib.redirect_stdout(io.StringIO()):
        report, read = _check(library, plans, model, share, data)
    if report.ok and share.place == 0 and read is not None:
        stamps = cache.stamps(read)
        if max(stamps, default=(0,))[0] < started:  # nothing changed while it was being checked
            cache.write(f"read-{key}", read)
            cache.write(f"report-{cache.digest(key, stamps)}", report.to_json())
    return report


def _key(plans: Sequence[SplitPlan], model: Any) -> str:
    splits = [(p.name, plain(p.config), p.batch_size, p.is_scored, p.scores_masks, p.metric_files) for p in plans]
    return cache.digest(
        cache.own_code(),
        installed("mmcompat"),
        installed("mmcv"),
        os.getcwd(),
        settings.current(),
        splits,
        model_facts(model),
    )


def _cached_report(key: str) -> Any:
    read = cache.read(f"read-{key}")
    return None if read is None else cache.read(f"report-{cache.digest(key, cache.stamps(read))}")


def _check(
    library: Library, plans: Sequence[SplitPlan], model: Any, share: WorkShare, data: JobData
) -> tuple[Report, list[str] | None]:
    """The report, and the files that it rests on where all are known."""
    built, datasets = [], []
    entries: list[Entry] = []
    for plan in plans:
        try:
            with config_mistakes():
                dataset = plan.build()
        except Exception as error:  # the dataset's class may be anyone's
            unbuildable = Entry("dataset-unbuildable", plan.name, f"{type(error).__name__}: {error}")
            entries += _entries_behind(error) or [unbuildable]
            continue
        own = describe(library, plan.name if plan.is_scored else "test", dataset, data.tables or {}, plan.scores_masks)
        entries += _metric_entries(plan, own) if share.place == 0 else []
        if len(own) < len(leaves(dataset)):
            entries.append(Entry("not-checked", plan.name, f"{type(dataset).__name__} does not list its files"))
        built.append((plan, dataset, own))
        datasets += own

    part = check_datasets(datasets, model_facts(model), share)
    parts = share.gather((entries + part.entries, part.summaries))
    entries = under_settings(dict.fromkeys(entry for found, _ in parts for entry in found), datasets)
    report = Report(entries, parts[0][1])
    data.known_bad.update(entry.image or "" for entry in entries if entry.is_skipped)
    # Otherwise the probe would only repeat what is known, in worse words.
    probed = [e for plan, dataset, _ in built for e in _probe(plan, dataset)] if report.ok and share.place == 0 else []
    report.entries += under_settings(dict.fromkeys(entry for found in share.gather(probed) for entry in found), [])

    all_known = all(
        plan.config is not None and len(own) == len(leaves(dataset)) and all(s.opens_images for s in own)
        for plan, dataset, own in built
    )
    return report, [
        path for plan, dataset, own in built for path in _files_read(plan, dataset, own)
    ] if all_known else None


def _entries_behind(error: BaseException | None) -> list[Entry]:
    """Registries raise an error again as a new one of its type."""
    while error is not None and not getattr(error, "entries", None):
        error = error.__cause__ or error.__context__
    return list(error.entries) if isinstance(error, Unreadable) else []


def _metric_entries(plan: SplitPlan, datasets: Sequence[CheckedDataset]) -> list[Entry]:
    entries: list[Entry] = []
    sources = {os.path.realpath(checked.table.source) for checked in datasets}
    for path in plan.metric_files:
        if len(datasets) == 1 and datasets[0].opens_images and os.path.realpath(path) not in sources:
            try:
                listed = {image["id"]: os.path.basename(image["file_name"]) for image in coco.read(path).images}
            except Unreadable as error:
                entries += error.entries
                continue
            lacking = [
                s.image
                for s in datasets[0].samples
                if listed.get(s.id, "").lower() != os.path.basename(s.image).lower()
            ]
            if lacking:
                entries.append(
                    Entry(
                        "metric-mismatch", path, f"it has other ids or no entry for {first_few(lacking)}", len(lacking)
                    )
                )
    return entries


def _probe(plan: SplitPlan, dataset: Any) -> list[Entry]:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")) or plan.config is None:
        return []
    indices, size = spread(len(dataset), _PROBED_BATCHES * plan.batch_size), plan.batch_size
    batches = (indices[start : start + size] for start in range(0, len(indices), size))
    failures = (outcome_of(lambda: plan.collate([dataset[index] for index in batch])) for batch in batches)  # noqa: B023
    failure = next(filter(None, failures), None)
    return [Entry("sample-fails", plan.name, failure.message)] if failure else []


def _files_read(plan: SplitPlan, dataset: Any, datasets: Sequence[CheckedDataset]) -> list[str]:
    named = [value for node in dicts_in(plan.config) for value in node.values()]
    parts = [dataset, *leaves(dataset)]
    parts += [step for part in parts for step in steps(getattr(part, "pipeline", None))]
    named += [
        getattr(sys.modules.get(kind.__module__), "__file__", None)
        for kind in {k for p in parts for k in type(p).__mro__}
    ]
    named += cache.own_code()  # some is imported only when it is used
    named += [getattr(leaf, "proposal_file", None) for leaf in leaves(dataset)]
    paths = [*plan.metric_files, *(value for value in named if isinstance(value, str) and os.path.isfile(value))]
    for leaf, checked in zip(leaves(dataset), datasets):
        paths += [checked.table.source, *(path for s in checked.samples for path in (s.image, s.map) if path)]
        if hasattr(leaf, "mmcompat_voc"):
            paths += [
                os.path.join(leaf.mmcompat_voc.documents.root, f"{row['id']}.xml") for row in checked.table.images
            ]
    return paths

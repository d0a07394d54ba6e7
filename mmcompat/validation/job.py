"""Checking a whole job. `mmcompat check` and a run both come here."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import logging
import os
import time
from typing import Any, Iterator, NamedTuple, Sequence

from mmcompat import settings
from mmcompat.data.building import JobData, job_data
from mmcompat.data.formats import coco
from mmcompat.data.table import Table, Unreadable
from mmcompat.distributed import group, threads
from mmcompat.errors import UserError
from mmcompat.findings import Entry, Severity, render
from mmcompat.interfaces import Config, Library, SplitPlan, Trial
from mmcompat.log import say
from mmcompat.recipes.mistakes import config_mistakes
from mmcompat.scopes import holding
from mmcompat.structure import leaves
from mmcompat.text import first_few
from mmcompat.validation import job_cache, slips, trial
from mmcompat.validation.causes import explain
from mmcompat.validation.checks import check_datasets, under_settings
from mmcompat.validation.copies import Fingerprint
from mmcompat.validation.describing import describe, model_facts
from mmcompat.validation.files import WorkShare
from mmcompat.validation.inputs import CheckedDataset
from mmcompat.validation.isolation import Isolated, was_refused
from mmcompat.validation.probing import own_random_state, spread
from mmcompat.validation.report import Report
from mmcompat.validation.schedule import check_schedule
from mmcompat.validation.unused import unused_settings

_PROBED_BATCHES = 3


class _Split(NamedTuple):
    plan: SplitPlan
    dataset: Any
    described: list[CheckedDataset]


def check_config(library: Library, config: Config, for_testing: bool, share: WorkShare) -> Report:
    """A training run does not use the test split, so there its errors are warnings."""
    plans = {plan.name: plan for plan in library.splits(config)}
    if not plans:
        raise UserError(f"{config.filename} has no dataset to check.")
    test = plans.pop("test", None)
    if for_testing and test is None:
        raise UserError(f"{config.filename} has no test split.")
    if not for_testing and plans and "train" not in plans and (config.get("optimizer") or config.get("optim_wrapper")):
        return Report([Entry("dataset-unbuildable", "train", "the config has an optimiser, and no training split")])
    if test is not None and (for_testing or not plans):
        return _Job(library, config, [test], share, is_running=False).report()
    is_apart = test is not None and ("val" not in plans or test.config != plans["val"].config)
    return _Job(library, config, list(plans.values()), share, False, test if is_apart else None).report()


def validate_run(library: Library, config: Config, plans: Sequence[SplitPlan], data: JobData) -> None:
    """Collective: all ranks stop, or go on, together."""
    here = group.ranks_sharing((group.node_name(), job_cache.key_of(config, plans)))
    share = WorkShare(here.index(group.rank()), len(here), threads.own_cores(), group.distinct)
    job = _Job(library, config, plans, share, is_running=True)
    report = job.report()
    data.palette_meanings.update(job.palette_meanings)
    if not report.ok:
        errors = [entry for entry in report.entries if entry.severity == Severity.ERROR]
        raise UserError(f"this job is not fit to run.\n{render(errors)}\n`mmcompat check` gives the whole report.")
    data.known_bad.update(entry.image or "" for entry in report.entries if entry.is_skipped)
    data.validated_sources.update(group.distinct(summary.source for summary in report.summaries))
    say(f"data checked\n{report}", logging.INFO)


@dataclasses.dataclass
class _Job:
    library: Library
    config: Config
    plans: Sequence[SplitPlan]
    share: WorkShare
    is_running: bool  # and so about to load its weights by itself, before its first iteration
    unused_plan: SplitPlan | None = None

    def __post_init__(self) -> None:
        self._model, self._data = model_facts(self.config.get("model")), JobData(tables={})
        self._ranks = group.world_size()
        self._trained: list[Fingerprint] = []
        self._splits: list[_Split] = []
        self.palette_meanings: dict[str, str] = {}
        self._metric_tables: list[Table] = []

    def report(self) -> Report:
        """Collective, through `share`. One rank of each node looks at that node's cache."""
        key = job_cache.key_of(self.config, self.plans, self._ranks, self.is_running or self.config.get("load_from"))
        cached = job_cache.read(key) if self.share.place == 0 else {}
        if not any(self.share.distinct([cached is None])):
            self.palette_meanings.update(self.share.distinct(cached.get("palettes", {}).items()))
            return Report.from_json(
                json.loads(self.share.distinct(map(json.dumps, filter(None, [cached.get("report")])))[0])
            )
        started = time.time_ns()
        with holding(job_data, self._data), own_random_state(), contextlib.redirect_stdout(io.StringIO()):
            report = self._check(self.plans, tries_job=True)
            if self.library.unchecked:
                note = Entry("not-checked", f"in any job of {self.library.name}", self.library.unchecked)
                report.entries += under_settings([note.at(Severity.NOTE)], [])
            if self.unused_plan is not None:
                extra, known = self._check([self.unused_plan], tries_job=False), set(report.entries)
                report.entries += [e.at(min(e.severity, Severity.WARNING)) for e in extra.entries if e not in known]
                report.summaries += extra.summaries
        is_listed = len(self._splits) == len(self.plans) + bool(self.unused_plan) and all(
            plan.config is not None and len(own) == len(leaves(dataset)) and all(each.opens_images for each in own)
            for plan, dataset, own in self._splits
        )
        if report.ok and self.share.place == 0 and is_listed:
            files = [path for split in self._splits for path in job_cache.files_behind(self.config, *split)]
            job_cache.write(key, files, dict(report=report.to_json(), palettes=self.palette_meanings), started)
        return report

    def _check(self, plans: Sequence[SplitPlan], tries_job: bool) -> Report:
        """Each stage runs only if those before it found no error, which it would only repeat in worse words."""
        report = Report(
            under_settings([*slips.in_datasets(plans, self.library.name), *slips.between_splits(plans)], [])
        )
        if not report.ok:
            return report
        entries, splits = self._build(plans)
        datasets = [each for split in splits for each in split.described]
        part = check_datasets(datasets, self._model, self.share, self._trained)
        report.entries += under_settings(self.share.distinct(entries + part.entries), datasets)
        report.summaries = part.summaries
        for reader in filter(None, (each.map_reader for each in datasets if each.opens_images)):
            if isinstance(reader.palette_meaning, str):
                self.palette_meanings[reader.key] = reader.palette_meaning
        self._data.known_bad.update(entry.image or "" for entry in report.entries if entry.is_skipped)
        tried = self._try(splits, tries_job) if report.ok and self.share.place == 0 else []
        report.entries += under_settings(self.share.distinct(tried), [])
        return report

    def _build(self, plans: Sequence[SplitPlan]) -> tuple[list[Entry], list[_Split]]:
        entries, splits = [], []
        for plan in plans:
            try:
                with config_mistakes():
                    dataset = plan.build()
            except Exception as error:  # the dataset's class may be anyone's
                entries += _entries_behind(error) or [Entry("dataset-unbuildable", plan.name, explain(error, {})[1])]
                continue
            split = plan.name if plan.is_scored else "test"
            own = describe(self.library, split, dataset, self._data.tables or {}, plan.scores_masks)
            is_scored_apart = self.library.view(leaves(dataset)[0]).is_scored_apart
            entries += self._metric_entries(plan, own) if self.share.place == 0 and is_scored_apart else []
            if len(own) < len(leaves(dataset)):
                entries.append(Entry("not-checked", plan.name, f"{type(dataset).__name__} does not list its files"))
            splits.append(_Split(plan, dataset, own))
        self._splits += splits
        return entries, splits

    def _metric_entries(self, plan: SplitPlan, datasets: Sequence[CheckedDataset]) -> Iterator[Entry]:
        for path in plan.metric_files if datasets and all(each.opens_images for each in datasets) else ():
            samples, table = [sample for each in datasets for sample in each.samples], datasets[0].table
            if len(datasets) > 1 or os.path.realpath(path) != os.path.realpath(table.source) or not datasets[0].certain:
                try:
                    self._metric_tables.append(table := coco.read(path))
                except Unreadable as error:
                    yield from error.entries
                    continue
            listed = {image["id"]: os.path.basename(image["file_name"]).lower() for image in table.images}
            if lacking := [s.image for s in samples if listed.get(s.id) != os.path.basename(s.image).lower()]:
                yield Entry(
                    "metric-mismatch", path, f"it has other ids or no entry for {first_few(lacking)}", len(lacking)
                )
            scored = {
                r["image_id"] for r in table.instances if r["category_id"] in (table.category_ids or [r["category_id"]])
            }
            if not lacking and (extra := scored - {sample.id for sample in samples}):
                entry = Entry(
                    "metric-mismatch",
                    path,
                    f"it also scores {len(extra):,} labelled images that {plan.name} leaves out",
                )
                yield entry.at(Severity.WARNING) if "indices" in str(plan.config) else entry

    def _try(self, splits: Sequence[_Split], tries_job: bool) -> list[Entry]:
        splits = [
            s
            for s in splits
            if s.plan.config is not None and hasattr(s.dataset, "__len__") and hasattr(s.dataset, "__getitem__")
        ]
        if not settings.current().trial:
            return [entry for split in splits for entry in self._load_batches(split)]
        cores = self.share.threads * self.share.size
        is_whole = tries_job and len(splits) == len(self.plans) and isinstance(self.config.get("model"), dict)
        children = [Isolated("the pipelines", lambda _: self._follow_labels(splits, is_whole), 1)]
        if is_whole:
            children.append(
                Isolated("the trial of the job", lambda folder: self._try_job(splits, folder), max(1, cores - 1))
            )
        entries: list[Entry] = []
        try:
            while children and Report(under_settings(entries, [])).ok:
                entries += children.pop(0).entries()
        finally:
            for child in children:
                child.end()
        return entries

    def _load_batches(self, split: _Split) -> Iterator[Entry]:
        plan, dataset, _ = split
        indices = spread(len(dataset), _PROBED_BATCHES * plan.batch_size)
        try:
            for start in range(0, len(indices), plan.batch_size):
                plan.collate([dataset[index] for index in indices[start : start + plan.batch_size]])
        except Exception as error:  # a transform may be anyone's
            yield self._failed_sample(split, error)

    def _failed_sample(self, split: _Split, error: Exception) -> Entry:
        text = explain(error, {})[1]
        if any(each.loads_other_channels for each in split.described) and self._model.channels == 3:
            text += (
                " LoadImageFromFile's color_type may give other channels than the transforms and in_channels expect."
            )
        return Entry("not-checked" if was_refused(error) else "sample-fails", split.plan.name, text)

    def _follow_labels(self, splits: Sequence[_Split], with_config: bool) -> list[Entry]:
        from mmcompat.validation.tracing import follow_labels  # which imports OpenCV

        entries = [entry for split in splits for entry in self._load_batches(split)]
        for split in () if entries else splits:
            try:
                entries += follow_labels(self.library, split.plan, split.dataset, self._model)
            except UserError as error:  # a transform that fails only sometimes
                entries.append(self._failed_sample(split, error))
            except Exception as error:
                entries.append(Entry("not-checked", f"{split.plan.name}'s pipeline", explain(error, {})[1]))
        if with_config:
            entries += unused_settings(self.config, self.library.dialect)
        for train in (split for split in splits if with_config and split.plan.name == "train"):
            entries += check_schedule(
                self.config, self.library.dialect, train.plan, len(train.dataset), self._ranks, len(splits) > 1
            )
        return entries

    def _try_job(self, splits: Sequence[_Split], folder: str) -> list[Entry]:
        first, described = splits[0].plan, [each for split in splits for each in split.described]
        request = Trial(
            first.name == "train", folder, loads_weights=not self.is_running, known_bad=self._data.known_bad
        )
        has_labels = first.is_scored and any(each.table.instances or each.yielded for each in described)
        request.metrics, request.evaluates = first.metrics, len(splits) > 1 if request.training else has_labels
        if "proposal_file" not in str([split.plan.config for split in splits]):  # those go by position
            request.excerpts = trial.excerpts(described, self._metric_tables, self._data.known_bad, first.batch_size)
        entries = trial.try_job(self.library, self.config, request, first.batch_size)
        if not (entries or request.training or self.is_running) and self.config.get("tta_pipeline"):
            augmented = trial.try_job(
                self.library, self.config, dataclasses.replace(request, with_augmentation=True), 1
            )
            entries = [dataclasses.replace(e, file=f"{e.file}, with --tta").at(Severity.WARNING) for e in augmented]
        return entries


def _entries_behind(error: BaseException | None) -> list[Entry]:
    """Registries raise an error again as a new one of its type."""
    while error is not None and not getattr(error, "entries", None):
        error = error.__cause__ or error.__context__
    return list(error.entries) if isinstance(error, Unreadable) else []

"""Running every check, and deciding what the findings mean for the run."""

from __future__ import annotations

from typing import Iterable, Sequence

from mmcompat import settings
from mmcompat.data.faults import may_skip
from mmcompat.findings import Entry, Severity
from mmcompat.validation.annotations import check_annotations
from mmcompat.validation.classes import check_classes
from mmcompat.validation.copies import Fingerprint
from mmcompat.validation.files import WorkShare, check_files
from mmcompat.validation.inputs import CheckedDataset, ModelFacts
from mmcompat.validation.report import Report


def check_datasets(
    datasets: Sequence[CheckedDataset], model: ModelFacts, share: WorkShare, trained: list[Fingerprint]
) -> Report:
    """This rank's part. Collective, through `share`."""
    report = Report()
    if share.place == 0:
        for dataset in datasets:
            entries, summary = check_annotations(dataset, model)
            report.entries += entries
            report.summaries.append(summary)
        report.entries += check_classes(datasets, report.summaries, model)
    report.entries += check_files(datasets, model, share, trained)
    return report


def under_settings(entries: Iterable[Entry], datasets: Sequence[CheckedDataset]) -> list[Entry]:
    """Without the ignored codes, and with faults that `on_bad_sample='skip'` covers as warnings."""
    current = settings.current()
    entries = [entry for entry in entries if entry.code not in current.ignore]
    if current.on_bad_sample != "skip":
        return entries
    evaluated = {sample.image for dataset in datasets if dataset.split != "train" for sample in dataset.samples}
    bad = {entry.image for entry in entries if entry.severity == Severity.ERROR} - evaluated
    skippable: set[str | None] = set()
    for dataset in datasets:
        own = bad & {sample.image for sample in dataset.samples} if dataset.split == "train" else set()
        if len(own) <= may_skip(current.max_skipped_share, len(dataset.samples)):
            skippable |= own
        else:
            note = f"{len(own):,} of {len(dataset.samples):,}, and {current.max_skipped_share:.0%} may be"
            entries.append(Entry("too-many-skipped", dataset.table.source, note))
    return [
        entry.skipped() if entry.severity == Severity.ERROR and entry.image in skippable else entry for entry in entries
    ]

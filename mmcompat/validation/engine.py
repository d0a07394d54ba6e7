"""Running every check, and deciding what the findings mean for the run."""

from __future__ import annotations

from typing import Iterable, Sequence

from mmcompat import settings
from mmcompat.data.skipping import may_skip
from mmcompat.findings import Entry, Severity
from mmcompat.validation.annotations import check_annotations
from mmcompat.validation.classes import check_classes
from mmcompat.validation.files import Team, check_files
from mmcompat.validation.report import Report
from mmcompat.validation.subject import Model, Subject


def check_subjects(subjects: Sequence[Subject], model: Model, team: Team) -> Report:
    """This rank's part. Collective, through `team.gather`."""
    report = Report()
    if team.place == 0:
        for subject in subjects:
            entries, summary = check_annotations(subject)
            report.entries += entries
            report.summaries.append(summary)
        report.entries += check_classes(subjects, report.summaries, model)
    report.entries += check_files(subjects, model, team)
    return report


def under_settings(entries: Iterable[Entry], subjects: Sequence[Subject]) -> list[Entry]:
    """Without the ignored codes, and with faults that `on_bad_sample='skip'` covers as warnings."""
    current = settings.current()
    entries = [entry for entry in entries if entry.code not in current.ignore]
    if current.on_bad_sample != "skip":
        return entries
    evaluated = {sample.image for subject in subjects if subject.split != "train" for sample in subject.samples}
    bad = {entry.image for entry in entries if entry.severity == Severity.ERROR} - evaluated
    skippable: set[str | None] = set()
    for subject in subjects:
        own = bad & {sample.image for sample in subject.samples} if subject.split == "train" else set()
        if len(own) <= may_skip(current.max_skipped_share, len(subject.samples)):
            skippable |= own
        else:
            note = f"{len(own):,} of {len(subject.samples):,}, and {current.max_skipped_share:.0%} may be"
            entries.append(Entry("too-many-skipped", subject.table.source, note))
    return [
        entry.skipped() if entry.severity == Severity.ERROR and entry.image in skippable else entry for entry in entries
    ]

"""Whether a schedule fits the run that it is for."""

from __future__ import annotations

from typing import Iterator

from mmcompat.findings import Entry
from mmcompat.interfaces import Config, ConfigDialect, SplitPlan


def check_schedule(
    config: Config, dialect: ConfigDialect, train: SplitPlan, samples: int, ranks: int, evaluates: bool
) -> Iterator[Entry]:
    try:
        duration, changes = dialect.duration(config), dialect.rate_changes(config)
        a_rank = -(-samples // ranks)
        an_epoch = a_rank // train.batch_size if train.drops_last else -(-a_rank // train.batch_size)
        length = (
            {True: duration.length, False: duration.length * an_epoch}
            if duration.in_epochs
            else {True: 1, False: duration.length}
        )
        # A run by iterations has no epochs, so a schedule in epochs never moves.
        late = [change for change in changes if change.at >= length[change.in_epochs] + (change.kind == "decay")]
        early = [change for change in changes if change.kind == "decay" and change.at < 0.8 * length[change.in_epochs]]
        first_evaluation = duration.first_evaluation or duration.evaluate_every
        never_evaluates = evaluates and first_evaluation > duration.length
    except (KeyError, TypeError, AttributeError, ZeroDivisionError):  # the trial says what is wrong
        return
    unit = {True: "epoch", False: "iteration"}
    if an_epoch < 1 <= samples or duration.length < 1:
        dropped = f"a rank's {a_rank} samples do not fill a batch of {train.batch_size}, and `drop_last` is set"
        yield Entry("no-steps", "train", dropped if an_epoch < 1 else f"its length is {duration.length}")
    elif train.is_endless and duration.in_epochs:
        yield Entry("no-steps", "train", "InfiniteSampler never ends an epoch: use DefaultSampler, or count iterations")
    for change in (*late, *early):
        what = "a step comes" if change.kind == "step" else f"the {change.kind} ends"
        run = f"has {length[change.in_epochs]:,}" if duration.in_epochs or not change.in_epochs else "counts iterations"
        yield Entry(
            "schedule-misfit", change.key, f"{what} at {unit[change.in_epochs]} {change.at:,}, and the run {run}"
        )
    if never_evaluates:
        yield Entry(
            "schedule-misfit",
            "the evaluation's interval",
            f"the first is due at {first_evaluation}, and the run ends at {duration.length}",
        )

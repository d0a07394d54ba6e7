"""A run's losses and scores, by step. They are kept in the work_dir, so that a resumed run's curves are whole."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import statistics
from pathlib import Path

from mmcompat.files import replacing

_FILE = ".mmcompat-history.json"
_MOST_KEPT = 2000


@dataclasses.dataclass
class History:
    path: Path
    losses: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    scores: list[tuple[int, dict[str, float]]] = dataclasses.field(default_factory=list)

    @classmethod
    def until(cls, work_dir: str, step: int) -> History:
        path = Path(work_dir, _FILE)
        with contextlib.suppress(OSError, ValueError):
            losses, scores = ([(at, each) for at, each in rows if at <= step] for rows in json.loads(path.read_text()))
            return cls(path, losses, scores)
        return cls(path)

    def save(self) -> None:
        with contextlib.suppress(OSError), replacing(self.path) as partial:
            partial.write_text(json.dumps([self.mean_losses(_MOST_KEPT), self.scores]))

    def mean_losses(self, count: int) -> list[tuple[int, float]]:
        """At most so many, each of an equal run of steps."""
        runs: dict[int, list[tuple[int, float]]] = {}
        for step, loss in self.losses:
            runs.setdefault((step - 1) * count // self.losses[-1][0], []).append((step, loss))
        return [(run[-1][0], statistics.fmean(loss for _, loss in run)) for run in runs.values()]

    def names(self) -> list[str]:
        """Of the scores. Masks come first, since they decide the best checkpoint."""
        return sorted(
            {name for _, scores in self.scores for name in scores}, key=lambda name: ("segm" not in name, name)
        )

    def best(self) -> str:
        if not self.names():
            return "It has no score."
        step, scores = max(self.scores, key=lambda row: row[1].get(self.names()[0], -1))
        if not any(scores.values()):  # upstream may then keep no best checkpoint
            return "It scored 0."
        return f"Best at step {step:,}: {', '.join(f'{name} {score:.3f}' for name, score in scores.items())}."

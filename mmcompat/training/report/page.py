"""One self-contained HTML page: curves, AP by class, and the worst validation pictures beside their labels."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from PIL import Image, ImageOps

from mmcompat.interfaces import Sample
from mmcompat.pages import render
from mmcompat.pictures import LOWEST_SCORE, data_uri, drawn_on
from mmcompat.training.report.history import History
from mmcompat.training.report.review import Review

_POINTS = 120
_SIDE = 520


class _Chart(NamedTuple):
    steps: int
    top: float
    lines: Mapping[str, Sequence[tuple[int, float]]]


def render_page(title: str, history: History, review: Review | None, samples: Mapping[Any, Sample]) -> str:
    steps, losses = history.losses[-1][0], [row for row in history.mean_losses(_POINTS) if math.isfinite(row[1])]
    scores = {name: [(step, each[name]) for step, each in history.scores if name in each] for name in history.names()}
    charts = {
        "Training loss": _chart(steps, {"loss": losses}),
        **({"Validation": _chart(steps, scores)} if scores else {}),
    }
    pictures = list(_pictures(review, samples)) if review else []
    shown = dict(title=title, best=history.best(), charts=charts, review=review, pictures=pictures)
    return render("training.html", lowest_score=LOWEST_SCORE, **shown)


def _chart(steps: int, lines: Mapping[str, Sequence[tuple[int, float]]]) -> _Chart:
    highest = max([value for line in lines.values() for _, value in line] + [1e-3])
    unit = 10 ** math.floor(math.log10(highest))
    return _Chart(steps, math.ceil(highest / unit) * unit, lines)


def _pictures(review: Review, samples: Mapping[Any, Sample]) -> Iterator[tuple[Any, ...]]:
    for each in (each for each in review.worst if each.id in samples):
        sample = samples[each.id]
        try:
            stored = Image.open(sample.image)
            upright: Any = ImageOps.exif_transpose(stored)
        except OSError:  # in a storage backend
            continue
        image = upright if upright.size == (sample.width, sample.height) else stored
        both = (data_uri(drawn_on(image, rows, review.names, _SIDE)) for rows in (each.labels, each.predictions))
        yield (sample.image, each, *both)

"""Measurements as a table and a plot."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

HEADER = "| Measured | Stock, s | mmcompat, s | Speed | Peak GiB, stock and mmcompat |\n|---|---|---|---|---|"


class Options(NamedTuple):
    rounds: int
    sizes: Sequence[tuple[int, int]]
    threads: Sequence[int]
    models: str  # a pattern for their titles
    tasks: Sequence[str]
    bf16: bool
    plain_ops: bool
    links: str  # a pattern for the rate and the setting
    datasets: Sequence[Path]
    gradients: Sequence[str]
    init: str  # more flags for it


class Row(NamedTuple):
    name: str
    stock: Sequence[float]
    ours: Sequence[float]
    peaks: tuple[float, float] | None = None

    @property
    def ratio(self) -> float:
        return statistics.median(self.stock) / statistics.median(self.ours)

    def __str__(self) -> str:
        times = [
            f"{statistics.median(side):.3g} ± {(max(side) - min(side)) / 2:.2g}" for side in (self.stock, self.ours)
        ]
        memory = "{:.2f}, {:.2f} ({:.2f}×)".format(*self.peaks, self.peaks[1] / self.peaks[0]) if self.peaks else ""
        return f"| {self.name} | {times[0]} | {times[1]} | {self.ratio:.2f}× | {memory} |"


def alternately(rounds: int, *functions: Callable[[], object]) -> list[list[float]]:
    """Each function's times, after one round of warming up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, own in zip(functions, times):
            started = time.perf_counter()
            function()
            own.append(time.perf_counter() - started)
    return [own[1:] for own in times]


def plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.32 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh([row.name for row in rows], [row.ratio for row in rows], color="#3f76b5"), fmt="%.1f×", padding=3
    )
    axes.axvline(1, color="#555", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("times the speed of compiled mmcv, on one core")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)

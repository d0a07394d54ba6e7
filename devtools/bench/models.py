"""Training steps and inference of whole models."""

from __future__ import annotations

import importlib.util
import re
import statistics
from pathlib import Path
from typing import Iterator, Mapping

from devtools.bench import jobs
from devtools.bench.table import Options, Row
from mmcompat.tuning.machine import bf16_obstacle

_AVERAGED = list(jobs.MODELS)[:6]


def measure(folder: Path, options: Options, models: Mapping[str, str]) -> Iterator[Row | str]:
    for size in options.sizes:
        rows: dict[tuple[int, str], dict[str, Row]] = {}
        for title in filter(re.compile(options.models).search, models):
            if (config := jobs.config_of(title)) is None:
                continue
            jobs.prepare(folder, config, size)
            # CenterNet's predictions need a step of the pipeline that `prepare` takes out.
            own = options._replace(tasks=["step"] * ("step" in options.tasks)) if "CenterNet" in title else options
            for threads in options.threads:
                where = f"{size[0]}×{size[1]}, {threads} thread{'s' * (threads > 1)}"
                for task, row in _rows(folder, own, threads):
                    rows.setdefault((threads, task), {})[title] = row
                    yield row._replace(name=f"{title}, {task}, {where}")
        for (threads, task), by_title in rows.items():
            ratios = [row.ratio for title, row in by_title.items() if title in _AVERAGED or models is not jobs.MODELS]
            if len(ratios) > 1:
                mean = statistics.geometric_mean(ratios)
                yield f"{task} at {size} on {threads}: the geometric mean of {len(ratios)} is {mean:.2f}×"


def _rows(folder: Path, options: Options, threads: int) -> Iterator[tuple[str, Row]]:
    variants = {"": {}, **({" in bf16": dict(precision="bf16")} if options.bf16 and not bf16_obstacle() else {})}
    for name, task, theirs in (
        ("step", "train", "train"),
        ("inference", "infer", "infer"),
        ("network", "network", "onnx"),
        ("exported", "exported", "infer"),
    ):
        if name in options.tasks and (theirs != "onnx" or importlib.util.find_spec("onnxruntime")):
            stock = jobs.Worker(folder, theirs, None, threads)
            env = dict(BENCH_PLAIN_OPS="1") if options.plain_ops else {}
            ours = {label: jobs.Worker(folder, task, settings, threads, env) for label, settings in variants.items()}
            jobs.in_turns([[stock], *([each] for each in ours.values())], options.rounds)
            for label, each in ours.items():
                peaks = None if task in ("network", "exported") else (stock.peak, each.peak)
                yield (
                    name + label + " against onnxruntime" * (theirs == "onnx"),
                    Row("", stock.seconds, each.seconds, peaks),
                )

"""Training steps and inference of whole models."""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np

from devtools.bench.table import Row
from devtools.forked import torchrun_environment
from devtools.installed import LIBRARY, dialect, draft_over
from mmcompat.recipes import editing
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.tuning.machine import bf16_obstacle

# The model, its images' width and height, and the batch.
MODELS = {"DetectoRS HTC R50": ("detectors", (672, 512), 1), "SOLOv2 R50": ("solov2", (512, 384), 2)}


class Worker:
    def __init__(self, folder: Path, variant: str, environment: Mapping[str, str] | None = None) -> None:
        variables = dict(
            os.environ, OMP_NUM_THREADS="1", MMCOMPAT_DISABLE=str(int(variant == "stock")), **environment or {}
        )
        command = [sys.executable, "-W", "ignore", "-m", "devtools.bench.worker", str(folder), variant]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
        )

    def send(self, request: str) -> Worker:
        print(request, file=self.process.stdin, flush=True)
        return self

    def answer(self) -> dict[str, Any]:
        assert self.process.stdout is not None
        # torch 1.x prints a line of its own as it is imported.
        return dict(json.loads(next(line for line in self.process.stdout if line.startswith("{"))))

    def close(self) -> None:
        self.process.communicate()


def prepare(folder: Path, title: str) -> None:
    name, size, images = MODELS[title]
    config = draft_over(LIBRARY.presets[name]).settings
    dialect.point_at(config, draw_dataset(folder, images, 1, side=512))
    editing.set_backbone_weights(config["model"], None)
    for step in dialect.dataset_of(config, "train")["pipeline"]:
        if step["type"] == "Resize":
            step.update({"img_scale" if "img_scale" in step else "scale": size}, keep_ratio=False)
        elif step["type"] == "RandomFlip":  # the same batch in every run, and one that inference takes too
            step["flip_ratio" if "flip_ratio" in step else "prob"] = 0.0
    dialect.set_loaders(config, images, 0)
    with contextlib.redirect_stdout(io.StringIO()):
        plan = LIBRARY.splits(LIBRARY.engine.config_class()(config))[0]
        batch = plan.collate(list(plan.build()))
    (folder / "config.pkl").write_bytes(pickle.dumps(dict(model=config["model"])))
    (folder / "batch.pkl").write_bytes(pickle.dumps(batch))


def measure(folder: Path, title: str, rounds: int) -> Iterator[Row | str]:
    prepare(folder, title)
    workers = {
        variant: Worker(folder, variant) for variant in ["stock", "fp32", *([] if bf16_obstacle() else ["bf16"])]
    }
    for worker in workers.values():
        worker.answer()
    answers: dict[str, dict[str, list[Any]]] = {}
    for request, count in (("train", rounds + 1), ("gradients", 1), ("infer", rounds)):
        answers[request] = {variant: [] for variant in workers}
        for _ in range(count):
            for variant, worker in workers.items():
                answers[request][variant].append(worker.send(request).answer())
    for worker in workers.values():
        worker.close()

    def seconds(request: str, variant: str) -> list[float]:
        return [answer["seconds"] for answer in answers[request][variant][-rounds:]]  # the first step warms up

    stock, gradient = answers["train"]["stock"][-1], np.fromfile(folder / "stock", np.float32)
    for variant in list(workers)[1:]:
        ours = answers["train"][variant][-1]
        yield Row(
            f"{title} step, {variant}",
            seconds("train", "stock"),
            seconds("train", variant),
            (stock["peak"], ours["peak"]),
        )
        yield Row(f"{title} inference, {variant}", seconds("infer", "stock"), seconds("infer", variant))
        loss = max(abs(ours["losses"][name] - value) / abs(value) for name, value in stock["losses"].items() if value)
        error = np.linalg.norm(np.fromfile(folder / variant, np.float32) - gradient) / np.linalg.norm(gradient)
        yield f"{title}, {variant}: loss terms within {loss:.1e} of stock's, the gradient within {error:.1e}"
    yield f"{title}: the gradient is {gradient.nbytes / 1e6:.0f} MB"


def scaling(folder: Path, title: str, rounds: int) -> Iterator[Row]:
    """Seconds for the same number of images: two steps of one rank against one step of two."""
    prepare(folder, title)
    alone, pair = Worker(folder, "fp32"), [Worker(folder, "fp32", variables) for variables in torchrun_environment(2)]
    for worker in (alone, *pair):
        worker.answer()
    one, two = [], []
    for _ in range(rounds + 2):  # DDP arranges its buckets in the second step
        one.append(2 * alone.send("train").answer()["seconds"])
        two.append(max(worker.answer()["seconds"] for worker in [worker.send("train") for worker in pair]))
    for worker in (alone, *pair):
        worker.close()
    yield Row(f"{title}, one rank (as stock) against two", one[2:], two[2:])

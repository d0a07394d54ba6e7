"""An image size and a schedule that suit a dataset."""

from __future__ import annotations

import math
import statistics
from typing import Sequence

from mmcompat.data.table import Table
from mmcompat.interfaces import Schedule

_SMALL_OBJECT = 24  # pixels that the smallest quarter of the objects should keep
_SMALL_OBJECT_CELLS = 2  # of SOLOv2's finest grid, likewise
_COARSEST_GRID = 0.5  # of the stock config's
_SHORTEST_LONG_SIDE = 320
_FEWEST_SAMPLES = 800  # that a fine-tuning run should see
_LONGER_ON_A_GPU = 4
_FEWEST_EPOCHS = 12
_FEWEST_STEPS = 300
_QUICK_PIXELS_A_RANK = 1.2e8  # about nine minutes of one core
_MORE_WITH_AVX512 = 1.5
_QUICK_EPOCHS = (6, 120)


def image_factor(table: Table, stock_sides: Sequence[int], on_cpu: bool = True) -> float:
    """For the stock config's sizes: no larger than those, than the images are, or on the CPU than the objects need."""
    sides = _short_and_long_sides(table)
    # An image is resized to fit both limits, so the shorter one decides for all but the widest.
    stock = min(max(stock_sides), min(stock_sides) * statistics.median(long / short for short, long in sides))
    needed = max(_SMALL_OBJECT / _small_objects_share(table), _SHORTEST_LONG_SIDE) if on_cpu else math.inf
    own = max(statistics.median(long for _, long in sides), 128)
    return float(min(needed, own, stock) / stock)


def grids(table: Table, stock: Sequence[int]) -> list[int]:
    """Coarser where the objects are large. A smaller image does not make SOLOv2's grids any cheaper."""
    factor = min(max(_SMALL_OBJECT_CELLS / _small_objects_share(table) / max(stock), _COARSEST_GRID), 1)
    return [round(cells * factor) for cells in stock]


def _short_and_long_sides(table: Table) -> list[list[int]]:
    return [sorted((max(image["width"], 1), max(image["height"], 1))) for image in table.images]


def _small_objects_share(table: Table) -> float:
    """Of its image's long side, for the object that a quarter of all are smaller than."""
    sides = {image["id"]: max(image["width"], image["height"], 1) for image in table.images}
    boxes = [(row.get("bbox"), sides[row["image_id"]]) for row in table.instances]
    shares = sorted(
        math.sqrt(abs(box[2] * box[3])) / side for box, side in boxes if isinstance(box, list) and len(box) == 4
    )
    return max(shares[len(shares) // 4] if shares else 0, 1e-3)


def pixels(table: Table, sides: Sequence[int]) -> float:
    """Of a mean image, once it is resized to fit these sides."""
    shapes = _short_and_long_sides(table)
    return statistics.mean(short * long * min(min(sides) / short, max(sides) / long) ** 2 for short, long in shapes)


def usual_epochs(images: int, images_a_step: int, on_cpu: bool) -> int:
    samples = _FEWEST_SAMPLES * (1 if on_cpu else _LONGER_ON_A_GPU)
    return max(_FEWEST_EPOCHS, math.ceil(samples / images / 10) * 10, _fewest_epochs(images, images_a_step))


def quick_epochs(images: int, images_a_step: int, ranks: int, pixels_an_image: float, has_avx512: bool) -> int:
    """As many as fit in a few minutes, in a number that the evaluations divide."""
    fewest, most = _QUICK_EPOCHS
    budget = _QUICK_PIXELS_A_RANK * (_MORE_WITH_AVX512 if has_avx512 else 1)
    fitting = round(budget * ranks / (images * pixels_an_image) / 3) * 3
    return max(fewest, min(fitting, most), _fewest_epochs(images, images_a_step))


def _fewest_epochs(images: int, images_a_step: int) -> int:
    return math.ceil(_FEWEST_STEPS / math.ceil(images / images_a_step))


def schedule(images: int, images_a_step: int, epochs: int) -> Schedule:
    steps = math.ceil(images / images_a_step)
    return Schedule(
        epochs,
        warmup_iterations=max(2, min(500, epochs * steps // 15)),
        evaluate_every=next(every for every in range(max(1, epochs // 3), 0, -1) if epochs % every == 0)
        if images < 1000
        else 1,
        log_every=min(50, steps),
    )


def batch_size(images: int, on_cpu: bool, is_quick: bool) -> int:
    """For a rank. A short run learns more from small steps, but a quick model would spend those on its gradients."""
    return 1 if on_cpu and images < 100 and not is_quick else 2


def learning_rate(images_a_step: int, is_quick: bool) -> float:
    """For AdamW, which forgives a small dataset more than SGD does. It grows with the root of the batch."""
    for_one, highest = (3.5e-4, 7e-4) if is_quick else (1.4e-4, 4e-4)
    return float(f"{min(for_one * math.sqrt(images_a_step), highest):.1g}")


def too_short(epochs: int, images: int, images_a_step: int) -> str | None:
    fewest = _fewest_epochs(images, images_a_step)
    if epochs >= fewest:
        return None
    return (
        f"this schedule has {epochs * math.ceil(images / images_a_step)} steps, and new heads learn little in their "
        f"first 100. Expect a poor score below --epochs {fewest}."
    )

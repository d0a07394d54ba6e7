"""mmengine's datasets that no library's own patch sees."""

from __future__ import annotations

from typing import Any

from mmcompat.data.building import current_build
from mmcompat.patching import Original, wraps
from mmcompat.training.run import current_run
from mmcompat.versions import MMCV_2


@wraps(
    "short-evaluations",
    "mmengine.dataset.base_dataset:BaseDataset.full_init",
    MMCV_2,
    "A rehearsal evaluates a few samples of any library's dataset.",
)
def offer_to_the_run(original: Original, dataset: Any) -> None:
    is_new, run = not dataset._fully_initialized and current_build.get() is None, current_run()
    original(dataset)
    # What is built after the training loader is evaluated, though mmpretrain's configs do not say so.
    if is_new and run is not None and run.batches is not None and run.library and run.data.after_build:
        view = run.library.view(dataset)
        if not view.is_scored_apart:
            dataset.test_mode = True
            run.data.after_build(view)

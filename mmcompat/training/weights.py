"""Putting a checkpoint's weights into a model: matched, reported, and checked against the run."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Mapping, Sequence

from torch import nn

from mmcompat import settings
from mmcompat.checkpoints.class_order import require_same_labels
from mmcompat.checkpoints.load_report import LoadReport, load_into
from mmcompat.checkpoints.origins import Origin
from mmcompat.data.formats import coco
from mmcompat.errors import UserError
from mmcompat.log import say
from mmcompat.recipes.editing import annotation_files, leaf_datasets
from mmcompat.structure import is_a
from mmcompat.training.run import Run, current_run


def load_weights(model: nn.Module, state: Mapping[str, Any], origin: Origin, load: Callable[[Any], None]) -> None:
    """`load` is upstream's."""
    report, run = load_into(model, state, load, origin.name, settings.current().key_rules), current_run()
    report.require_something()
    if (
        run is not None
        and is_a(model, "BaseDetector")
        and origin.name != run.config.get("model", {}).get("teacher_ckpt")
    ):
        _check_against_run(run, model, report, origin.meta)
    say(str(report))


def _check_against_run(run: Run, model: nn.Module, report: LoadReport, meta: Mapping[str, Any]) -> None:
    is_fine_tuning = run.training and report.source != run.resumed_from
    if not run.training:
        report.require_all_that_is_used(model)
    elif not is_fine_tuning and (report.missing or report.other_shape):
        raise UserError(f"Cannot resume another model. {report}\nTo start from its weights, use load_from.")
    if not run.classes or settings.current().checkpoint_classes == "config" or hasattr(model, "language_model"):
        return
    heads = [name for name, part in model.named_modules() if hasattr(part, "num_classes") and "head" in name]
    heads = [name for name in heads if "rpn_head" not in name and "semantic_head" not in name]
    if any(report.share(f"{name}.") == 1 for name in heads):
        require_same_labels(report.source, meta, run.classes, lambda: _training_file(run), is_fine_tuning)


def _training_file(run: Run) -> tuple[str, Sequence[str]] | None:
    """A test run has not read it. Where it is not on this machine, the tested file's order stands in."""
    if run.stock_order is None or run.library is None:
        return None
    leaves = [] if run.training else leaf_datasets(run.library.dialect.dataset_of(run.config, "train") or [])
    for path in filter(os.path.isfile, (path for leaf in leaves[:1] for path in annotation_files(leaf)[:1])):
        with contextlib.suppress(UserError):
            return path, coco.category_names(path, run.stock_order.is_by_id)
    return run.stock_order.source, run.stock_order.names

"""A checkpoint as a model with the names of its labels."""

from __future__ import annotations

import os
from typing import Any, Mapping, Sequence

from torch import nn

from mmcompat import settings
from mmcompat.checkpoints.class_order import require_same_labels
from mmcompat.checkpoints.run_state import meta_of, saved_state_of, stated_classes
from mmcompat.data.formats import coco
from mmcompat.errors import UserError
from mmcompat.interfaces import Config, ConfigDialect, DetectionLibrary
from mmcompat.recipes.editing import annotation_files, leaf_datasets
from mmcompat.training.run import Run


def load_detector(library: DetectionLibrary, config: Config, checkpoint: str) -> tuple[nn.Module, Sequence[str]]:
    with Run(config, library.engine, library, training=False).active():  # in which a missing weight stops the load
        model, meta = library.detector(config, checkpoint), meta_of(library.engine.read_checkpoint(checkpoint))
        return model, _class_names(checkpoint, meta, config, library.dialect)


def _class_names(source: str, meta: Mapping[str, Any], config: Config, dialect: ConfigDialect) -> Sequence[str]:
    saved, named = saved_state_of(meta), dialect.classes(config)
    if named and settings.current().checkpoint_classes == "config":
        return list(map(str, named))
    if saved and saved.classes:
        return saved.classes
    classes = list(map(str, named or ())) or stated_classes(meta)
    if not classes:
        raise UserError(f"Neither {source} nor the config's test split names the classes. Add them to the config.")
    leaves = leaf_datasets(dialect.dataset_of(config, "train") or [])
    files = [path for leaf in leaves[:1] for path in annotation_files(leaf)[:1] if path.endswith(".json")]
    is_by_id = "Objects365" in str(leaves[:1])
    known = ((path, coco.category_names(path, is_by_id)) for path in files if os.path.isfile(path))
    require_same_labels(source, meta, classes, lambda: next(known, None), False)
    return classes

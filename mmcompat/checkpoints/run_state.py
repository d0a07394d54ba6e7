"""What mmcompat adds to a checkpoint's meta, under the key 'mmcompat'."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping

KEY = "mmcompat"
GRADIENTS_KEY = "mmcompat_gradients"  # beside it, for a save while gradients were being accumulated
FEEDBACK_KEY = "mmcompat_feedback"  # and what compressed gradients have yet to send


@dataclasses.dataclass
class SavedRunState:
    """Its presence says that label i is `classes[i]`. Stock mmdet's weights follow their training file instead."""

    format: int = 1
    classes: list[str] | None = None
    saved_at: float = 0
    lineage: str = ""  # shared by the checkpoints of one run and its automatic resumes
    job: str = ""  # one job with its restarts
    seed: int | None = None
    sampler_seed: int | None = None
    epoch_length: int = 0  # in iterations
    batches_into_epoch: int = 0  # above 0 for a save in the middle of an epoch
    world_size: int = 0
    is_interim: bool = False  # saved at a SIGTERM, and not by the config's schedule
    choices: dict[str, int] = dataclasses.field(default_factory=dict)  # of kernels, which decide the rounding


def meta_of(checkpoint: Any) -> Mapping[str, Any]:
    meta = checkpoint.get("meta") if isinstance(checkpoint, Mapping) else None
    return meta if isinstance(meta, Mapping) else {}


def saved_state_of(meta: Mapping[str, Any]) -> SavedRunState | None:
    stored = meta.get(KEY)
    if not isinstance(stored, Mapping):
        return None
    return SavedRunState(
        **{field.name: stored[field.name] for field in dataclasses.fields(SavedRunState) if field.name in stored}
    )


def stated_classes(meta: Mapping[str, Any]) -> list[str] | None:
    """The classes of the config that stock mmdet trained with."""
    dataset = meta.get("dataset_meta") or {}
    classes = dataset.get("classes") or dataset.get("CLASSES") or meta.get("CLASSES")
    return list(map(str, classes)) if isinstance(classes, (list, tuple)) else None

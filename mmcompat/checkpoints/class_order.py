"""Whether a checkpoint's labels mean what the config's do."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from mmcompat.checkpoints.run_state import saved_state_of, stated_classes
from mmcompat.data.classes import name_key, stock_order
from mmcompat.errors import UserError
from mmcompat.text import first_few

_OVERRIDE = "If you know that its labels are the config's, set mmcompat_cfg = dict(checkpoint_classes='config')."


def require_same_labels(
    source: str,
    meta: Mapping[str, Any],
    classes: Sequence[str],
    training_file: Callable[[], tuple[str, Sequence[str]] | None],
    is_fine_tuning: bool,
) -> None:
    """For a checkpoint whose class layers loaded. `training_file` gives a COCO file and its category names."""
    saved = saved_state_of(meta)
    trained = (saved.classes if saved else None) or stated_classes(meta)
    keys = list(map(name_key, classes))
    if trained and set(map(name_key, trained)) != set(keys):
        if is_fine_tuning:
            return
        differing = sorted(set(map(name_key, trained)) ^ set(keys))
        raise UserError(
            f"{source} was trained on the classes {first_few(trained, 8)}, but the dataset has "
            f"{first_few(classes, 8)}. They differ in {first_few(differing)}. Use the config that it was trained with. "
            + _OVERRIDE
        )

    why = "it was trained in that order"
    order = trained or list(classes)
    if saved is None and not (is_fine_tuning and _is_coco(order)) and (found := training_file()):
        why = f"stock mmdet numbered its labels by the categories of {found[0]}"
        in_file = stock_order(found[1], order)
        order = in_file + [name for name in order if name not in in_file]
    if list(map(name_key, order)) != keys:
        raise UserError(
            f"{source} has its classes in another order than the config: {why}. Under the config's order its labels "
            f"would be swapped. Put this in the config, for every split:\n  classes={tuple(order)!r}\n{_OVERRIDE}"
        )


def _is_coco(classes: Sequence[str]) -> bool:
    """Published COCO weights are in this order, whatever the user's own file says."""
    return (
        len(classes) in (80, 133) and list(classes[:3]) == ["person", "bicycle", "car"] and classes[79] == "toothbrush"
    )

"""Which model a checkpoint is of, so that fine-tuning does not start from a part of it unawares."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from torch import nn

from mmcompat.checkpoints.matching import match_weights, tensors_in
from mmcompat.errors import UserError

_ENOUGH = 0.8  # of the keys on both sides. Class layers have other shapes.


def model_of(
    source: str, checkpoint: Mapping[str, Any], names: Sequence[str], build: Callable[[str], nn.Module]
) -> str:
    """The first of these models that it fills."""
    for name in names:
        match = match_weights(build(name).state_dict(), checkpoint)
        lacking = [key for key in (*match.missing, *match.other_shape, *match.unused) if not key.startswith("ema_")]
        if len(match.sources) >= _ENOUGH * (len(match.sources) + len(lacking)):
            return name
    raise UserError(
        f"{source} is not a whole detector of the kind {' or '.join(names)}. Name the config that it was trained with "
        "as --model. A backbone's weights go in --weights."
    )


def require_backbone_only(source: str, checkpoint: Mapping[str, Any]) -> None:
    keys = [f".{key}" for key in tensors_in(checkpoint)]
    if any(".backbone." in key for key in keys) and any("_head." in key for key in keys):
        raise UserError(f"{source} is a whole detector, of which --weights would load only the backbone. Use --from.")

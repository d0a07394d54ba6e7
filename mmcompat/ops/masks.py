"""Instance masks."""

from __future__ import annotations

import torch
from torch import Tensor


def boxes_of_masks(masks: Tensor) -> Tensor:
    """Two corners each, round the pixels' outer edges. An empty mask gives zeros."""
    pixels = masks.view(torch.uint8) if masks.dtype == torch.bool else (masks > 0).to(torch.uint8)
    lines = pixels.amax(1), pixels.amax(2)
    starts, ends = [line.argmax(1) for line in lines], [line.shape[1] - line.flip(1).argmax(1) for line in lines]
    return torch.stack([*starts, *ends], 1).float() * lines[0].amax(1, keepdim=True)

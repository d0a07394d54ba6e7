"""PSANet's attention, from offsets to positions."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair


def psa_mask(input: Tensor, psa_type: int, mask_size: int | Sequence[int]) -> Tensor:
    """Type 0 collects, and 1 distributes."""
    (batch, _, height, width), (mask_height, mask_width) = input.shape, _pair(mask_size)

    def offsets(size: int, window: int) -> tuple[Tensor, Tensor]:
        places = torch.arange(size, device=input.device)
        found = places[:, None] - places + (window - 1) // 2
        return found.clamp(0, window - 1), (found >= 0) & (found < window)

    (lines, has_line), (columns, has_column) = offsets(height, mask_height), offsets(width, mask_width)
    channels = (lines[:, None, :, None] * mask_width + columns[:, None]).view(1, -1, height, width)
    is_covered = (has_line[:, None, :, None] & has_column[:, None]).view_as(channels)
    collected = input.gather(1, channels.expand(batch, -1, -1, -1)).masked_fill(~is_covered, 0)
    return collected.flatten(2).transpose(1, 2).reshape(collected.shape) if psa_type else collected

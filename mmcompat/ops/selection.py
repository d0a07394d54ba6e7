"""Picking the best of many scores."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def threshold_of_best(scores: Tensor, threshold: float, count: int) -> float:
    """The highest threshold above which the best `count` of those above this one still are, with their ties."""
    if scores.dtype != torch.float32 or scores.device.type != "cpu" or not 0 < count < scores.numel():
        return threshold
    values = scores.detach().numpy()
    above = values[values > np.float32(threshold)]
    if len(above) <= count:
        return threshold
    above.partition(len(above) - count)
    return float(np.nextafter(above[-count], np.float32(-np.inf)))

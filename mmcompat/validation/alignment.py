"""Whether labels lie on the pixels of their objects."""

from __future__ import annotations

from typing import Iterable

import cv2
import numpy as np

_LONGEST_SIDE = 400  # that is looked at
_SMALLEST_SIDE = 6
# A box round a turned object is partly empty, but holds all of it. An erased object is smaller, and never larger.
_LEAST_HELD, _LEAST_FILLED = 0.8, 0.2


class Objects:
    """Where two images differ, whose sources differed only on their objects. Changes of colour keep that."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.size, self.step = first.shape[:2], -(-max(first.shape[:2]) // _LONGEST_SIDE)
        difference = np.abs(self._coarse(first).astype(np.float32) - self._coarse(second)).max(2)
        self.contrast = float(difference.max())
        self._pixels = difference > 0.25 * self.contrast
        self._parts = cv2.connectedComponents(self._pixels.astype(np.uint8), connectivity=4)[1]

    def _coarse(self, image: np.ndarray) -> np.ndarray:
        return image[:: self.step, :: self.step]

    def miss_boxes(self, boxes: np.ndarray) -> bool:
        regions = np.zeros((len(boxes), *self._pixels.shape), bool)
        for region, (left, top, right, bottom) in zip(
            regions, np.rint(np.nan_to_num(boxes) / self.step).clip(0, 1e6).astype(int)
        ):
            region[top:bottom, left:right] = True
        return self._miss(regions)

    def miss_masks(self, masks: Iterable[np.ndarray], is_stretched: bool) -> bool:
        """A map may have another resolution than its image. Otherwise they share their top left corner."""
        (height, width), regions, margin = self._pixels.shape, [], 1
        for mask in masks:
            margin = max(1, round(height / mask.shape[0])) if is_stretched else 1
            if is_stretched:
                mask = cv2.resize(mask.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
            else:
                mask = self._coarse(mask)[:height, :width]
            regions.append(np.pad(mask > 0, [(0, height - mask.shape[0]), (0, width - mask.shape[1])]))
        return self._miss(np.array(regions, bool).reshape(-1, height, width), margin)

    def _miss(self, regions: np.ndarray, margin: int = 1) -> bool:
        """Whether half of them do. An object without a label is no evidence: crops drop those at their edge."""
        near = cv2.dilate(np.asarray(regions.any(0), np.uint8), np.ones((2 * margin + 1,) * 2, np.uint8)) > 0
        sizes = np.bincount(self._parts.ravel())
        held = np.bincount(self._parts[near], minlength=len(sizes))
        unclaimed, verdicts = (sizes - held)[1:].sum(), []
        for region in regions:
            area, inside = region.sum(), self._parts[region & self._pixels]
            if area and min(region.any(0).sum(), region.any(1).sum()) < _SMALLEST_SIDE:
                continue
            if len(inside) < max(1, _LEAST_FILLED * area):  # or erased, in which case its pixels are nowhere
                verdicts.append(unclaimed > max(area / 8, _SMALLEST_SIDE**2))
            else:
                touched = np.unique(inside)
                verdicts.append(held[touched].sum() < _LEAST_HELD * sizes[touched].sum())
        return bool(0 < len(verdicts) <= 2 * sum(verdicts))

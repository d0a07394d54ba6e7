"""Growing text kernels into their words, for PANet and PSENet. These take CPU tensors, as mmcv's do."""

from __future__ import annotations

from typing import Callable

import numpy as np
from torch import Tensor


def contour_expand(kernel_mask: Tensor, kernel_label: Tensor, min_kernel_area: int, kernel_num: int) -> list[list[int]]:
    """Each pixel's label. mmcv's op only ever looks at the first, largest kernel, and so does this."""
    labels, is_text = kernel_label.numpy().copy(), kernel_mask[0].numpy().ravel() > 0
    labels[np.bincount(labels.ravel())[labels] < min_kernel_area] = 0
    if len(kernel_mask) > 1:
        _grow(labels, np.flatnonzero(labels), lambda pixels, _: is_text[pixels])
    return labels.tolist()


def pixel_group(
    score: Tensor, mask: Tensor, embedding: Tensor, kernel_label: Tensor, contour: Tensor, count: int, distance: float
) -> list[list[float]]:
    """For each label: its mean score, its number of pixels, and then their x and y in turn."""
    labels, is_text = kernel_label.numpy().copy(), mask.numpy().ravel()
    vectors, sizes = embedding.numpy().reshape(labels.size, -1), np.bincount(labels.ravel(), minlength=count).clip(1)
    means = np.stack([np.bincount(labels.ravel(), each, count) / sizes for each in vectors.T], 1)

    def may_enter(pixels: np.ndarray, own: np.ndarray) -> np.ndarray:
        return is_text[pixels] & (np.square(vectors[pixels] - means[own]).sum(1) < distance**2)

    _grow(labels, np.flatnonzero((labels > 0) & (contour.numpy() > 0)), may_enter)
    lines, columns = labels.nonzero()
    own = labels[lines, columns]
    groups = np.split(
        np.c_[columns, lines][own.argsort(kind="stable")], np.bincount(own, minlength=count).cumsum()[:-1]
    )
    totals = np.bincount(own, score.numpy()[lines, columns], count).tolist()
    return [[total / max(1, len(each)), len(each), *each.ravel().tolist()] for total, each in zip(totals, groups)]


def _grow(labels: np.ndarray, front: np.ndarray, may_enter: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
    """Breadth first, a ring at a time. A pixel goes to the first that reaches it, in the order of mmcv's queue."""
    (height, width), flat = labels.shape, labels.reshape(-1)
    while len(front):
        lines, columns = front[:, None] // width + [-1, 1, 0, 0], front[:, None] % width + [0, 0, -1, 1]
        inside = ((lines >= 0) & (lines < height) & (columns >= 0) & (columns < width)).ravel()
        pixels, own = (lines * width + columns).ravel()[inside], flat[front].repeat(4)[inside]
        is_open = (flat[pixels] == 0) & may_enter(pixels, own)
        firsts = np.sort(np.unique(pixels[is_open], return_index=True)[1])
        front = pixels[is_open][firsts]
        flat[front] = own[is_open][firsts]

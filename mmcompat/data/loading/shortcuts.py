"""Quicker ways to the same samples."""

from __future__ import annotations

import copy
from typing import Any, Callable

import numpy as np

_ATOMS = {int, float, str, bool, bytes, type(None)}
_AXES = dict(horizontal=1, vertical=0, diagonal=-1)  # in OpenCV's code


def deep_copy(node: Any, memo: dict[int, Any] | None = None) -> Any:
    """`copy.deepcopy`, without a call for each number of each polygon."""
    kind, memo = type(node), {} if memo is None else memo
    if kind in _ATOMS:
        return node
    if id(node) in memo or not (kind is list or (kind is dict and _ATOMS.issuperset(map(type, node)))):
        return copy.deepcopy(node, memo)
    copied = memo[id(node)] = node.copy()
    memo.setdefault(id(memo), []).append(node)  # as `deepcopy` does, so that its id is not used again
    if not _ATOMS.issuperset(map(type, node if kind is list else node.values())):
        for key, child in enumerate(node) if kind is list else node.items():
            copied[key] = deep_copy(child, memo)
    return copied


def flipped(flip: Callable[..., Any], mask: np.ndarray, direction: str = "horizontal") -> Any:
    """numpy's flip is a view, which is then copied byte by byte."""
    import cv2

    return cv2.flip(mask, _AXES[direction]) if _is_bitmap(mask) and direction in _AXES else flip(mask, direction)


def in_rows(mask: np.ndarray) -> Any:
    """pycocotools draws in columns, and numpy is slow to turn them."""
    import cv2

    return cv2.transpose(mask.T) if _is_bitmap(mask) and mask.flags.f_contiguous else mask


def _is_bitmap(mask: np.ndarray) -> bool:
    return mask.dtype == np.uint8 and mask.ndim == 2 and mask.size > 0

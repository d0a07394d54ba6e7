"""Polygons and RLE with one right reading."""

from __future__ import annotations

from typing import Any

from mmcompat.data.values import are_plain_numbers, brief, numbers

_DEEPEST = 4


class BrokenMask(Exception):
    pass


def is_clean(segmentation: Any) -> bool:
    if type(segmentation) is not list:
        return False
    for part in segmentation:  # noqa: SIM110 - runs for every annotation, and all() is slower
        if not are_plain_numbers(part) or len(part) < 6 or len(part) & 1:
            return False
    return True


def repaired(segmentation: Any) -> Any:
    """Flat parts of three points or more, which may leave none; or RLE."""
    if isinstance(segmentation, list) and len(segmentation) == 1 and isinstance(segmentation[0], dict):
        segmentation = segmentation[0]
    if isinstance(segmentation, dict):
        counts, size = segmentation.get("counts"), numbers(segmentation.get("size"))
        if not size or len(size) != 2 or not (isinstance(counts, (str, bytes)) or are_plain_numbers(counts)):
            raise BrokenMask(f"RLE needs `counts` and a `size` of two numbers, but is {brief(segmentation)}")
        return dict(segmentation, size=[int(side) for side in size])
    parts = _parts(segmentation, _DEEPEST)
    for part in parts:
        if len(part) > 6 and len(part) & 1:
            raise BrokenMask(f"a polygon has an odd number of coordinates ({len(part)})")
    return [part for part in parts if len(part) >= 6]


def _parts(node: Any, depth: int) -> list[list[float]]:
    flat = numbers(node)
    if flat is not None:
        return [flat]
    if depth == 0 or not isinstance(node, list) or not all(isinstance(child, list) for child in node):
        raise BrokenMask(f"a polygon is not a list of finite numbers: {brief(node)}")
    parts = [part for child in node for part in _parts(child, depth - 1)]
    are_points = all(len(part) == 2 for part in parts)
    return [[value for point in parts for value in point]] if are_points else parts


def without_area(box: list[float]) -> list[list[float]]:
    """Stands for an outline of which nothing is left. pycocotools fails on an empty list."""
    return [[box[0], box[1]] * 3]


def has_no_area(segmentation: Any) -> bool:
    return type(segmentation) is list and len(segmentation) == 1 and segmentation[0] == segmentation[0][:2] * 3


def polygon_area(parts: list[list[float]]) -> float:
    total = 0.0
    for part in parts:
        xs, ys = part[::2], part[1::2]
        total += abs(sum(xs[i - 1] * ys[i] - xs[i] * ys[i - 1] for i in range(len(xs)))) / 2
    return total


def polygon_box(parts: list[list[float]]) -> list[float]:
    flat = parts[0] if len(parts) == 1 else [value for part in parts for value in part]
    xs, ys = flat[::2], flat[1::2]
    left, top = min(xs), min(ys)
    return [left, top, max(xs) - left, max(ys) - top]


def run_lengths(rle: dict[str, Any]) -> list[int]:
    """Checked, since pycocotools' decoder trusts its input."""
    counts = rle["counts"]
    runs = [int(run) for run in counts] if isinstance(counts, list) else _decompress(counts)
    height, width = rle["size"]
    if min(runs, default=0) < 0 or sum(runs) != height * width or height < 1:
        raise BrokenMask(f"the RLE's runs cover {sum(runs):,} pixels, but its size is {height} x {width}")
    return runs


def _decompress(counts: str | bytes) -> list[int]:
    """Five bits a character, with a continuation and a sign bit. From the fourth on, a run is a difference."""
    runs: list[int] = []
    value = shift = 0
    for character in counts.encode("utf-8", "replace") if isinstance(counts, str) else counts:
        bits = character - 48
        if not 0 <= bits < 64 or shift > 60:
            raise BrokenMask("the RLE's `counts` is not in COCO's compressed form")
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (bits & 16) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift:
        raise BrokenMask("the RLE's `counts` is cut short")
    return runs


def rle_box_and_area(rle: dict[str, Any]) -> tuple[list[float], float]:
    from pycocotools import mask

    runs = run_lengths(rle)
    packed = mask.frPyObjects(dict(counts=runs, size=rle["size"]), *rle["size"])
    return mask.toBbox(packed).tolist(), float(sum(runs[1::2]))

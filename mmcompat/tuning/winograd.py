"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

A channels-last image is a table of pixel rows, and each transform is a sparse matrix over those rows. So padding,
tiling and the transform are one `embedding_bag`, and 36 matrix products remain.
"""

from __future__ import annotations

import functools
from typing import Any, Iterator, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmcompat.ops.matmul import product
from mmcompat.ops.sampling import crossed_taps, sum_rows
from mmcompat.tuning.gradients import convolution_gradients, needs_plain_backward

_TILE, _POINTS = 4, 6
_PLANES = _POINTS**2
_TILES_AT_ONCE = 768


def _transforms() -> tuple[Tensor, ...]:
    """Toom-Cook at these points and infinity. They round less than the usual 0, ±1, ±2."""
    points = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])

    def powers(count: int) -> np.ndarray:
        return np.concatenate([points[:, None] ** np.arange(count), np.eye(count)[-1:]])

    of_input = np.linalg.inv(powers(_POINTS)).T
    matrices = (of_input * (abs(of_input) > 1e-9), powers(3), powers(_TILE))
    return tuple(torch.from_numpy(matrix.astype(np.float32, order="C")) for matrix in matrices)


_OF_INPUT, _OF_TAPS, _OF_GRADIENT = _transforms()
_OF_KERNEL, _KERNEL_POWERS = torch.kron(_OF_TAPS, _OF_TAPS), _OF_TAPS.tolist()


class _Sparse(NamedTuple):
    rows: Tensor
    weights: Tensor
    starts: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        return sum_rows(table, *self)


def tiles_in(height: int, width: int) -> int:
    return -(-height // _TILE) * -(-width // _TILE)


def _along(size: int, transform: Tensor) -> Tensor:
    """(point, tile, pixel): the transform of each tile along one axis, cut off at the image's edges."""
    tiles, span = -(-size // _TILE), transform.shape[1]
    margin = (span - _TILE) // 2
    matrix = torch.zeros(_POINTS, tiles, tiles * _TILE + 2 * margin)
    for tile in range(tiles):
        matrix[:, tile, tile * _TILE : tile * _TILE + span] = transform
    return matrix[:, :, margin : margin + size]


def _runs(matrix: Tensor) -> tuple[Tensor, ...]:
    """A matrix's nonzero columns and values, and each row's first one and count."""
    rows, columns = matrix.nonzero(as_tuple=True)
    counts = torch.bincount(rows, minlength=len(matrix))
    return columns, matrix[rows, columns], counts.cumsum(0) - counts, counts


@functools.lru_cache(maxsize=48)
def _sparse(images: int, height: int, width: int, overlapping: bool, to_planes: bool) -> _Sparse:
    """From pixels (image, y, x) to (image, tile, point), or back by the transposed matrix from (point, image, tile).

    Either way, neighbouring bags read the same rows, which keeps them in cache. Input tiles overlap; output tiles
    do not.
    """
    down, across = (_along(size, _OF_INPUT if overlapping else _OF_GRADIENT) for size in (height, width))
    tiles_y, tiles_x = down.shape[1], across.shape[1]
    (ys, y_weights, *y_runs), (xs, x_weights, *x_runs) = (
        _runs(axis.flatten(0, 1) if to_planes else axis.flatten(0, 1).T) for axis in (down, across)
    )
    if to_planes:
        y_runs = [part.view(_POINTS, -1).T[None, :, None, :, None].expand(images, -1, -1, -1, -1) for part in y_runs]
        x_runs = [part.view(_POINTS, -1).T[None, None, :, None, :] for part in x_runs]
        ys, per_image, bags_per_image = ys * width, height * width, tiles_y * tiles_x * _PLANES
    else:
        y_runs, x_runs = (
            [part.view(1, -1, 1).expand(images, -1, -1) for part in y_runs],
            [p.view(1, 1, -1) for p in x_runs],
        )
        per_image, bags_per_image = tiles_y * tiles_x, height * width
        plane = images * per_image
        ys = (ys / tiles_y).long() * _POINTS * plane + ys % tiles_y * tiles_x
        xs = (xs / tiles_x).long() * plane + xs % tiles_x
    y, x, starts, bags = crossed_taps(*y_runs, *x_runs)
    image_of_bag = torch.arange(images).repeat_interleave(bags_per_image)
    rows = (image_of_bag * per_image).index_select(0, bags) + ys.index_select(0, y) + xs.index_select(0, x)
    return _Sparse(rows.int(), y_weights.index_select(0, y) * x_weights.index_select(0, x), starts.int())


def _transformed(features: Tensor, overlapping: bool) -> Tensor:
    images, channels, height, width = features.shape
    table = features.permute(0, 2, 3, 1).reshape(-1, channels)
    return _sparse(images, height, width, overlapping, True)(table).view(-1, _PLANES, channels).transpose(0, 1)


def _restored(planes: Tensor, like: Tensor, overlapping: bool) -> Tensor:
    images, _, height, width = like.shape
    return _sparse(images, height, width, overlapping, False)(planes.flatten(0, 1)).view(images, height, width, -1)


def _kernel_planes(weight: Tensor) -> Iterator[Tensor]:
    """Each point's (output channel, input channel), made a few at a time so that they are used from cache."""
    by_tap = weight.permute(0, 2, 3, 1).reshape(-1, weight.shape[1])
    for row in range(_POINTS):
        yield from _to_points(len(weight), row)(by_tap).view(_POINTS, *weight.shape[:2])


@functools.lru_cache(maxsize=None)
def _to_points(outputs: int, row: int) -> _Sparse:
    """From (output channel, tap) to (point of this row, output channel)."""
    rows = (torch.arange(outputs)[:, None] * 9 + torch.arange(9)).expand(_POINTS, -1, -1)
    weights = _OF_KERNEL[row * _POINTS : (row + 1) * _POINTS, None].expand_as(rows)
    counts = (weights != 0).sum(2).flatten()
    return _Sparse(rows[weights != 0].int(), weights[weights != 0], (counts.cumsum(0) - counts).int())


class _KernelGradient:
    """Takes each point's gradient in turn, and keeps only a kernel's worth."""

    def __init__(self, weight: Tensor) -> None:
        self._taps = weight.new_zeros(3, 3, *weight.shape[:2])
        self._row = weight.new_empty(3, *weight.shape[:2])

    def add(self, point: int, gradient: Tensor) -> None:
        row, column = divmod(point, _POINTS)
        if column == 0:
            self._row.zero_()
        _add_multiples(self._row, gradient.contiguous(), _KERNEL_POWERS[column])
        if column == _POINTS - 1:
            _add_multiples(self._taps, self._row, _KERNEL_POWERS[row])

    def total(self) -> Tensor:
        return self._taps.permute(2, 3, 0, 1)


def _add_multiples(targets: Tensor, addend: Tensor, factors: list[float]) -> None:
    for target, factor in zip(targets, factors):
        if factor:
            target.add_(addend, alpha=factor)


def _clear_empty_windows(output: Tensor, input: Tensor) -> None:
    """A window of zeros must give exactly zero. A norm over channels, such as SSD's, blows up rounding errors."""
    pixels = input.permute(0, 2, 3, 1)
    is_empty = pixels.amax(3) == 0
    if is_empty.any():
        is_used = ~is_empty | (pixels.amin(3) != 0)
        output[torch.max_pool2d(is_used.float(), 3, 1, 1) == 0] = 0


def _images_at_once(features: Tensor) -> int:
    return max(1, _TILES_AT_ONCE // tiles_in(*features.shape[2:]))


def _joined(parts: list[Tensor]) -> Tensor:
    # Detached, since autograd forbids in-place changes, such as ReLU's, to a view that a Function returns.
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).permute(0, 3, 1, 2).detach()


class Winograd(torch.autograd.Function):
    """Stride 1, padding 1, float32, on channels-last input."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        parts = []
        for part in input.split(_images_at_once(input)):
            planes = _transformed(part, overlapping=True)
            products = planes.new_empty(*planes.shape[:2], len(weight))
            for point, kernel in enumerate(_kernel_planes(weight)):
                products[point] = product(planes[point], kernel.T)
            del planes
            parts.append(_restored(products, part, overlapping=False))
            _clear_empty_windows(parts[-1], part)
            if bias is not None:
                parts[-1] += bias
        return _joined(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        if needs_plain_backward(gradient):
            return convolution_gradients(gradient, input, weight, ((1, 1), (1, 1), (1, 1), 1), ctx.needs_input_grad)
        for_input, for_weight, for_bias = ctx.needs_input_grad
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        kernel_gradient, step, parts = _KernelGradient(weight), _images_at_once(input), []
        for part, part_gradient in zip(input.split(step), gradient.split(step)):
            pulled = _transformed(part_gradient, overlapping=False)
            if for_weight:
                planes = _transformed(part, overlapping=True)
                for point in range(_PLANES):
                    kernel_gradient.add(point, product(pulled[point].contiguous().T, planes[point]))
                del planes
            if for_input:
                products = pulled.new_empty(*pulled.shape[:2], part.shape[1])
                for point, kernel in enumerate(_kernel_planes(weight)):
                    products[point] = product(pulled[point], kernel)
                del pulled
                parts.append(_restored(products, part, overlapping=True))
        return (
            _joined(parts) if for_input else None,
            kernel_gradient.total() if for_weight else None,
            gradient.sum((0, 2, 3)) if for_bias else None,
        )

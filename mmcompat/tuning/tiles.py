"""The transforms of Winograd's F(4x4, 3x3), between maps or kernels and 36 points a tile.

A channels-last image is a table of pixel rows, and each transform is a sparse matrix over those rows. So padding,
tiling and the transform are one `embedding_bag`.
"""

from __future__ import annotations

import functools
from typing import Iterator, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmcompat.ops.matmul import product_by_onednn
from mmcompat.ops.sampling import crossed_taps, sum_rows

_SIDE, _POINTS = 4, 6
PLANES = _POINTS**2


def _transforms() -> tuple[Tensor, ...]:
    """Toom-Cook at these points and infinity. They round less than the usual 0, ±1, ±2."""
    points = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])

    def powers(count: int) -> np.ndarray:
        return np.concatenate([points[:, None] ** np.arange(count), np.eye(count)[-1:]])

    of_input = np.linalg.inv(powers(_POINTS)).T
    matrices = (of_input * (abs(of_input) > 1e-9), powers(3), powers(_SIDE))
    return tuple(torch.from_numpy(matrix.astype(np.float32, order="C")) for matrix in matrices)


_OF_INPUT, _OF_TAPS, _OF_OUTPUT = _transforms()
_OF_KERNEL = torch.kron(_OF_TAPS, _OF_TAPS)


class _Sparse(NamedTuple):
    rows: Tensor
    weights: Tensor
    starts: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        return sum_rows(table, *self)


def tiles_in(height: int, width: int) -> int:
    return -(-height // _SIDE) * -(-width // _SIDE)


class Band(NamedTuple):
    """Some whole images, or some rows of one. As `input`, its tiles overlap and reach into the rows around it."""

    images: range
    rows: range
    width: int
    margins: tuple[int, int]  # the rows that exist above and below, up to one

    def of(self, maps: Tensor, is_input: bool) -> Tensor:
        """As (image, y, x, channel)."""
        above, below = self.margins if is_input else (0, 0)
        rows = slice(self.rows.start - above, self.rows.stop + below)
        return maps.permute(0, 2, 3, 1)[self.images.start : self.images.stop, rows]

    def to_points(self, maps: Tensor, is_input: bool) -> Tensor:
        """As (tile, point, channel)."""
        points = self._matrix(is_input, True)(self.of(maps, is_input).reshape(-1, maps.shape[1]))
        return points.view(-1, PLANES, maps.shape[1])

    def from_points(self, points: Tensor, is_input: bool) -> Tensor:
        """By the transposed matrix."""
        pixels = self._matrix(is_input, False)(points.flatten(0, 1))
        return pixels.view(len(self.images), -1, self.width, points.shape[2])

    def _matrix(self, is_input: bool, to_points: bool) -> _Sparse:
        return _sparse(len(self.images), len(self.rows), self.width, self.margins if is_input else None, to_points)


def bands(maps: Tensor, most_tiles: int) -> Iterator[Band]:
    images, _, height, width = maps.shape
    tiles = tiles_in(height, width)
    together = _evenly(images, max(1, most_tiles // tiles))
    rows = _SIDE * _evenly(tiles_in(height, 1), max(1, most_tiles // tiles_in(1, width)))
    for first in range(0, images, together):
        for top in range(0, height, rows):
            margins = (int(top > 0), int(top + rows < height))
            yield Band(range(images)[first : first + together], range(height)[top : top + rows], width, margins)


def _evenly(total: int, most: int) -> int:
    return -(-total // -(-total // most))


def _along(size: int, margins: tuple[int, int] | None) -> Tensor:
    """(tile and point, pixel): the transform of each tile along one axis, cut off at the image's edges."""
    transform, reach = (_OF_OUTPUT, 0) if margins is None else (_OF_INPUT, 1)
    tiles, (before, after) = -(-size // _SIDE), margins or (0, 0)
    matrix = torch.zeros(tiles, _POINTS, tiles * _SIDE + 2 * reach)
    matrix.as_strided((tiles, *transform.shape), (matrix.stride(0) + _SIDE, matrix.stride(1), 1)).copy_(transform)
    return matrix.flatten(0, 1)[:, reach - before : reach + size + after]


def _runs(matrix: Tensor) -> tuple[Tensor, ...]:
    """A matrix's nonzero columns and values, and each row's first one and count."""
    rows, columns = matrix.nonzero(as_tuple=True)
    counts = torch.bincount(rows, minlength=len(matrix))
    return columns, matrix[rows, columns], counts.cumsum(0) - counts, counts


@functools.lru_cache(maxsize=96)
def _sparse(images: int, height: int, width: int, margins: tuple[int, int] | None, to_points: bool) -> _Sparse:
    """From pixels (image, y, x) to (image, tile, point), or back. Neighbouring bags read the same rows, from cache."""
    down, across = _along(height, margins), _along(width, margins and (0, 0))
    (ys, y_weights, *y_runs), (xs, x_weights, *x_runs) = (
        _runs(axis if to_points else axis.T) for axis in (down, across)
    )
    if to_points:
        y_runs = [part.view(-1, 1, _POINTS, 1) for part in y_runs]
        x_runs = [part.view(1, -1, 1, _POINTS) for part in x_runs]
        ys, per_image = ys * width, down.shape[1] * width
    else:
        y_runs, x_runs = [part[:, None] for part in y_runs], [part[None] for part in x_runs]
        ys = (ys - ys % _POINTS) * len(across) + ys % _POINTS * _POINTS
        xs, per_image = (xs - xs % _POINTS) * _POINTS + xs % _POINTS, len(down) * len(across)
    y, x, starts, _ = crossed_taps(*y_runs, *x_runs)
    rows, image = (
        (ys.index_select(0, y) + xs.index_select(0, x)).int(),
        torch.arange(images, dtype=torch.int32)[:, None],
    )
    weights = (y_weights.index_select(0, y) * x_weights.index_select(0, x)).repeat(images)
    return _Sparse((rows + image * per_image).flatten(), weights, (starts.int() + image * len(rows)).flatten())


def by_tap(weight: Tensor) -> Tensor:
    """As (tap, output, input)."""
    return weight.permute(2, 3, 0, 1).contiguous().flatten(0, 1)


def kernel_to_points(taps: Tensor, points: slice = slice(None)) -> Tensor:
    """As (point, output, input)."""
    return product_by_onednn(_OF_KERNEL[points], taps.flatten(1)).view(-1, *taps.shape[1:])


def add_from_points(taps: Tensor, at_points: Tensor, points: slice) -> None:
    """By the transposed matrix."""
    taps.flatten(1).addmm_(_OF_KERNEL[points].T, at_points.flatten(1))

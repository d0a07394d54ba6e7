"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Between the transforms of `tiles`, it is a matrix product at each of the 36 points.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor

from mmcompat.ops.matmul import product_by_onednn
from mmcompat.tuning import onednn, tiles
from mmcompat.tuning.gradients import convolution_gradients, needs_plain_backward
from mmcompat.tuning.transposing import channels_last

GEOMETRY = onednn.Geometry(padding=(1, 1))
_TILES_AT_ONCE = 256
_TILES_AT_ONCE_IN_BACKWARD = 768
_MOST_WEIGHTS_A_POINT = 2**16  # to transform a whole kernel at once
_IN_TURNS = [slice(first, first + 6) for first in range(0, tiles.PLANES, 6)]

_Products = Callable[[Tensor], Tensor]  # from (tile, point, input) to (tile, point, output)


def convolve(input: Tensor, kernel: onednn.Kernel, bias: Tensor | None) -> Tensor:
    """On channels-last maps, outside autograd."""
    shape, products = (len(input), kernel.shape[0], *input.shape[2:]), _products_with(kernel)
    output = torch.empty(shape, dtype=input.dtype, memory_format=torch.channels_last)
    for band in tiles.bands(input, _TILES_AT_ONCE):
        part = band.from_points(products(band.to_points(input, True)), False)
        _clear_empty_windows(part, band.of(input, True), band.margins[0])
        torch.add(part, 0 if bias is None else bias, out=band.of(output, False))
    return output


def _products_with(kernel: onednn.Kernel, is_transposed: bool = False) -> _Products:
    """At its points a kernel is four times as large. A wide one would go through main memory, so it is never whole."""
    outputs, inputs = kernel.shape[:2]
    if outputs * inputs > _MOST_WEIGHTS_A_POINT:
        if b"taps" not in kernel.packed:
            kernel.packed[b"taps"] = tiles.by_tap(kernel.make())
        return functools.partial(_in_turns, kernel.packed[b"taps"], is_transposed)

    def make() -> Tensor:
        weight = kernel.make().transpose(0, 1) if is_transposed else kernel.make()
        return tiles.kernel_to_points(tiles.by_tap(weight)).view(shape)

    shape = (tiles.PLANES * inputs, outputs, 1, 1) if is_transposed else (tiles.PLANES * outputs, inputs, 1, 1)
    return functools.partial(_at_once, onednn.Kernel(shape, onednn.Geometry(groups=tiles.PLANES), make, kernel.packed))


def _at_once(kernel: onednn.Kernel, points: Tensor) -> Tensor:
    """As a 1x1 convolution with a pixel for each tile, and a group for each point."""
    image = points.view(1, 1, len(points), -1).permute(0, 3, 1, 2)
    return onednn.convolve(image, kernel, None).permute(0, 2, 3, 1).reshape(len(points), tiles.PLANES, -1)


def _in_turns(taps: Tensor, is_transposed: bool, points: Tensor) -> Tensor:
    width = taps.shape[2 if is_transposed else 1]
    output = points if width == points.shape[2] else points.new_empty(len(points), tiles.PLANES, width)
    for some in _IN_TURNS:
        for matrix, rows, result in zip(tiles.kernel_to_points(taps, some), *_each(some, points, output)):
            result.copy_(product_by_onednn(rows, matrix if is_transposed else matrix.T))
    return output


def _each(points: slice, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return [tensor[:, points].unbind(1) for tensor in tensors]


def _for_one_use(weight: Tensor) -> onednn.Kernel:
    return onednn.Kernel(tuple(weight.shape), GEOMETRY, lambda: weight, {})


def _clear_empty_windows(output: Tensor, input: Tensor, rows_above: int) -> None:
    """A window of zeros must give exactly zero. A norm over channels, such as SSD's, blows up rounding errors."""
    is_empty = input.amax(3) == 0
    if is_empty.any():
        is_used = torch.max_pool2d((~is_empty | (input.amin(3) != 0)).float(), 3, 1, 1)
        output[is_used.narrow(1, rows_above, output.shape[1]) == 0] = 0


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return convolve(input, _for_one_use(weight), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        if needs_plain_backward(gradient):
            return convolution_gradients(gradient, input, weight, GEOMETRY, ctx.needs_input_grad)
        for_input, for_weight, for_bias = ctx.needs_input_grad
        gradient = channels_last(gradient)
        products = _products_with(_for_one_use(weight), is_transposed=True) if for_input else None
        of_input = torch.zeros_like(input) if for_input else None
        of_taps = weight.new_zeros(9, *weight.shape[:2]) if for_weight else None
        for band in tiles.bands(input, _TILES_AT_ONCE_IN_BACKWARD):
            pulled = band.to_points(gradient, False)
            if of_taps is not None:
                _add_kernel_gradient(of_taps, pulled, band.to_points(input, True))
            if of_input is not None and products is not None:
                band.of(of_input, True).add_(band.from_points(products(pulled), True))
        of_weight = None if of_taps is None else of_taps.unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return of_input, of_weight, gradient.sum((0, 2, 3)) if for_bias else None


def _add_kernel_gradient(of_taps: Tensor, gradient: Tensor, input: Tensor) -> None:
    """Point by point, since oneDNN takes this gradient of a grouped convolution at a third of the speed."""
    for some in _IN_TURNS:
        pairs = zip(*_each(some, gradient, input))
        found = [product_by_onednn(pulled.contiguous().T, points.contiguous()) for pulled, points in pairs]
        tiles.add_from_points(of_taps, torch.stack(found), some)

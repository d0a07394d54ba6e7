"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Between the transforms of `tiles`, it is one 1x1 convolution with a group for each of the 36 points.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mmcompat.tuning import onednn, tiles
from mmcompat.tuning.gradients import convolution_gradients, needs_plain_backward

GEOMETRY = onednn.Geometry(padding=(1, 1))
_BY_POINT = onednn.Geometry(groups=tiles.PLANES)
_TILES_AT_ONCE = 256
_TILES_AT_ONCE_IN_BACKWARD = 768


def at_points(kernel: onednn.Kernel) -> onednn.Kernel:
    shape = (tiles.PLANES * kernel.shape[0], kernel.shape[1], 1, 1)
    return onednn.Kernel(shape, _BY_POINT, lambda: tiles.kernel_to_points(kernel.make()), kernel.packed)


def _for_one_use(weight: Tensor) -> onednn.Kernel:
    return at_points(onednn.Kernel(tuple(weight.shape), GEOMETRY, lambda: weight, {}))


def convolve(input: Tensor, kernel: onednn.Kernel, bias: Tensor | None) -> Tensor:
    """With a kernel `at_points`, on channels-last maps, outside autograd."""
    shape = (len(input), kernel.shape[0] // tiles.PLANES, *input.shape[2:])
    output = torch.empty(shape, dtype=input.dtype, memory_format=torch.channels_last)
    for band in tiles.bands(input, _TILES_AT_ONCE):
        part = band.from_points(onednn.convolve(band.to_points(input, True), kernel, None), False)
        _clear_empty_windows(part, band.of(input, True), band.margins[0])
        torch.add(part, 0 if bias is None else bias, out=band.of(output, False))
    return output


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
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        transposed = _for_one_use(weight.transpose(0, 1))
        of_input = torch.zeros_like(input) if for_input else None
        of_points = weight.new_zeros(tiles.PLANES, *weight.shape[:2], 1, 1) if for_weight else None
        for band in tiles.bands(input, _TILES_AT_ONCE_IN_BACKWARD):
            pulled = band.to_points(gradient, False)
            if of_points is not None:
                _add_kernel_gradient(of_points, pulled, band.to_points(input, True))
            if of_input is not None:
                pulled = onednn.convolve(pulled, transposed, None)
                band.of(of_input, True).add_(band.from_points(pulled, True))
        of_weight = None if of_points is None else tiles.kernel_from_points(of_points.flatten(0, 1))
        return of_input, of_weight, gradient.sum((0, 2, 3)) if for_bias else None


def _add_kernel_gradient(total: Tensor, gradient: Tensor, input: Tensor) -> None:
    """Point by point, since oneDNN takes this gradient of a grouped convolution at a third of the speed."""
    for kernel, *maps in zip(total, gradient.chunk(tiles.PLANES, 1), input.chunk(tiles.PLANES, 1)):
        pulled, points = (each.contiguous(memory_format=torch.channels_last) for each in maps)
        kernel += convolution_gradients(pulled, points, kernel, onednn.POINTWISE, (False, True, False))[1]

"""oneDNN's convolution, called directly: with a kernel in its own layout, and with its activation fused in."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from mmcompat.versions import satisfied


class Geometry(NamedTuple):
    """The last arguments of `conv2d`."""

    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    def output_shape(self, input: Tensor, weight: Tensor) -> tuple[int, ...]:
        axes = zip(input.shape[2:], weight.shape[2:], self.stride, self.padding, self.dilation)
        sides = ((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
        return (len(input), len(weight), *sides)


# On one thread, torch gives a 1x1 convolution to MKL unless it is dilated, which changes nothing else.
POINTWISE = Geometry(dilation=(2, 2))


class Activation(NamedTuple):
    in_place: Callable[[Tensor], object]
    name: str  # oneDNN's, with its options
    scalars: tuple[float, ...] = ()
    algorithm: str = ""


CAN_FUSE = satisfied("torch>=2.4") and hasattr(torch.ops.mkldnn, "data_ptr")
_NO_ACTIVATION = Activation(bool, "none")


class Kernel(NamedTuple):
    shape: tuple[int, ...]
    geometry: Geometry
    make: Callable[[], Tensor]
    packed: dict[bytes, Tensor]  # by layout. It may outlast the call.

    def suited_to(self, input: Tensor) -> Tensor:
        """oneDNN wants one of a few layouts, by the input's size, and takes long to go from one to another."""
        layout = _layout(self.shape, self.geometry, tuple(input.shape), torch.get_num_threads()) if CAN_FUSE else b""
        if layout not in self.packed:
            self.packed[layout] = _packed(self.make(), self.geometry, input.shape) if CAN_FUSE else self.make()
        return self.packed[layout]


def _packed(weight: Tensor, geometry: Geometry, input_shape: Sequence[int]) -> Tensor:
    stride, padding, dilation, groups = geometry
    return torch.ops.mkldnn._reorder_convolution_weight(weight, padding, stride, dilation, groups, input_shape)


@functools.lru_cache(maxsize=8192)
def _layout(shape: tuple[int, ...], geometry: Geometry, input_shape: tuple[int, ...], threads: int) -> bytes:
    """Where numbered weights end up. oneDNN's own description of a layout has stray bytes in it."""
    numbered = torch.arange(math.prod(shape), dtype=torch.float32).view(shape)
    probe = _packed(numbered, geometry, input_shape)
    return ctypes.string_at(torch.ops.mkldnn.data_ptr(probe), min(1024, 4 * numbered.numel()))


def convolve(input: Tensor, kernel: Kernel, bias: Tensor | None, activation: Activation | None = None) -> Tensor:
    """On channels-last maps, outside autograd. It could add a residual too, but does that slower than `+=`."""
    stride, padding, dilation, groups = kernel.geometry
    layer = (kernel.suited_to(input), bias, padding, stride, dilation, groups)
    if not CAN_FUSE:
        return activated(torch.mkldnn_convolution(input, *layer), activation)
    return torch.ops.mkldnn._convolution_pointwise.default(input, *layer, *(activation or _NO_ACTIVATION)[1:])


def activated(output: Tensor, activation: Activation | None) -> Tensor:
    if activation is not None:
        activation.in_place(output)
    return output

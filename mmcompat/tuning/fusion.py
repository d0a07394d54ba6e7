"""A layer that needs no gradient waits for a BatchNorm and an activation, and runs as one op with them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmcompat.tuning import kept, kernels, onednn, winograd
from mmcompat.tuning.folding import Convolution, Norm, folded_bias, folded_weight
from mmcompat.tuning.onednn import Activation
from mmcompat.tuning.postponed import Waiting
from mmcompat.tuning.transposing import channels_last

_RELU = Activation(torch.relu_, "relu")

# From a call's other arguments: the activation, and whether the call is in place.
ACTIVATIONS: dict[object, Callable[..., tuple[Activation, bool]]] = {
    F.relu: lambda inplace=False: (_RELU, inplace),
    F.silu: lambda inplace=False: (Activation(functools.partial(F.silu, inplace=True), "swish"), inplace),
    F.leaky_relu: lambda negative_slope=0.01, inplace=False: (
        Activation(lambda maps: F.leaky_relu_(maps, negative_slope), "leaky_relu", (negative_slope,)),
        inplace,
    ),
    F.hardtanh: lambda min_val=-1.0, max_val=1.0, inplace=False: (
        Activation(lambda maps: maps.clamp_(min_val, max_val), "hardtanh", (min_val, max_val)),
        inplace,
    ),
    F.gelu: lambda approximate="none": (
        Activation(lambda maps: torch.ops.aten.gelu_(maps, approximate=approximate), "gelu", (), approximate),
        False,
    ),
}


@dataclasses.dataclass(eq=False)
class Fusion(Waiting):
    convolution: Convolution  # with a weight of two dimensions, a linear layer
    norm: Norm | None = None

    @property
    def is_linear(self) -> bool:
        return self.convolution.weight.dim() == 2

    @property
    def shape(self) -> tuple[int, ...]:
        input, weight, _, geometry = self.convolution
        return (*input.shape[:-1], weight.shape[0]) if self.is_linear else geometry.output_shape(input, weight)

    def placeholder(self) -> Tensor:
        shape = self.shape
        return self._awaited(torch.empty_strided(shape, (0,) * len(shape), dtype=torch.float32))

    def settle(self, activation: Activation | None = None) -> None:
        tensor = self._released()
        if tensor is not None:
            tensor.data = self.result(activation)

    def result(self, activation: Activation | None) -> Tensor:
        input = self.convolution.input.detach()
        with torch.no_grad():
            if self.is_linear:
                return kernels.on_rows(input, lambda image: self._convolve(image, activation)).detach()
            return self._convolve(channels_last(input), activation)

    def _convolve(self, input: Tensor, activation: Activation | None) -> Tensor:
        _, weight, bias, geometry = self.convolution
        lasts = isinstance(weight, nn.Parameter)  # any other is made anew for each call
        is_tiled = kernels.suits_winograd(input, weight, geometry, "inference" if lasts else "training")
        sources = [each for each in (weight, bias, *(self.norm or ())) if isinstance(each, Tensor)]
        purpose = (geometry, is_tiled, bias is None, self.norm and (self.norm.eps, self.norm.weight is None))
        shelf: dict[Any, Any] = kept.shelf(sources, purpose) if lasts else {}
        if not shelf:
            shift = folded_bias(self.convolution, self.norm)
            shelf.update(bias=None if shift is None else shift.clone(), packed={})
        shape = (*weight.shape, 1, 1)[:4]

        def make() -> Tensor:
            folded = folded_weight(self.convolution, self.norm)  # oneDNN's reading of a tensor counts as a write
            return (folded.clone() if lasts and folded is weight else folded).reshape(shape)

        kernel = onednn.Kernel(shape, geometry, make, shelf["packed"])
        if is_tiled:
            return onednn.activated(winograd.convolve(input, kernel, shelf["bias"]), activation)
        return onednn.convolve(input, kernel, shelf["bias"], activation)

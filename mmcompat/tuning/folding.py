"""A convolution and the BatchNorm after it, as one convolution."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from mmcompat.tuning.onednn import Geometry


class Convolution(NamedTuple):
    """The arguments of one call."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    geometry: Geometry


class Norm(NamedTuple):
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def scale(self) -> Tensor:
        inverse = (self.variance + self.eps).rsqrt()
        return inverse if self.weight is None else inverse * self.weight


def folded_weight(convolution: Convolution, norm: Norm | None) -> Tensor:
    return convolution.weight if norm is None else convolution.weight * norm.scale().view(-1, 1, 1, 1)


def folded_bias(convolution: Convolution, norm: Norm | None) -> Tensor | None:
    if norm is None:
        return convolution.bias
    shift = (-norm.mean if convolution.bias is None else convolution.bias - norm.mean) * norm.scale()
    return shift if norm.bias is None else shift + norm.bias

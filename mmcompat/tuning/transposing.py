"""Copying feature maps from one layout to the other."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mmcompat.tuning.gradients import needs_plain_backward

_FEWEST_ELEMENTS = 2**16
_MOST_THREADS_AN_IMAGE = 4  # the shuffle gives each image one


def channels_first(maps: Tensor) -> Tensor:
    """`maps.contiguous()`."""
    return _in_layout(maps, torch.contiguous_format, torch.channels_last)


def channels_last(maps: Tensor) -> Tensor:
    return _in_layout(maps, torch.channels_last, torch.contiguous_format)


def _in_layout(maps: Tensor, wanted: torch.memory_format, other: torch.memory_format) -> Tensor:
    if maps.is_contiguous(memory_format=wanted):
        return maps
    is_large = maps.dim() == 4 and maps.numel() >= _FEWEST_ELEMENTS and maps.is_contiguous(memory_format=other)
    is_plain = type(maps) is Tensor and maps.dtype == torch.float32 and maps.device.type == "cpu"
    if is_large and is_plain and torch.get_num_threads() <= _MOST_THREADS_AN_IMAGE * len(maps):
        return _Transposed.apply(maps)
    return maps.contiguous(memory_format=wanted)


class _Transposed(torch.autograd.Function):
    """From either layout to the other. torch's copy goes element by element, and its channel shuffle in vectors."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        ctx.was_first = maps.is_contiguous()
        images, channels, height, width = maps.shape
        size, rows = channels * height * width, channels if ctx.was_first else height * width
        one_pixel = maps.as_strided((images, size, 1, 1), (size, 1, size, size))
        strides = (size, 1, width * channels, channels) if ctx.was_first else (size, height * width, width, 1)
        # Detached, since autograd forbids in-place changes to a view that a Function returns.
        return torch.native_channel_shuffle(one_pixel, rows).as_strided(maps.shape, strides).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if needs_plain_backward(gradient):
            return gradient
        return channels_first(gradient) if ctx.was_first else channels_last(gradient)

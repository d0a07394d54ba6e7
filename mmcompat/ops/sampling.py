"""Bilinear sampling as weighted sums of a table's rows.

A channels-last feature map is a table with one row a pixel. `embedding_bag` sums weighted rows with vector
instructions across the channels, where mmcv's kernels work out each position again for every channel.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


def sum_rows(table: Tensor, rows: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    """Bag `b` is the sum of `weights[t] * table[rows[t]]` over the taps `t` from `starts[b]` to the next start."""
    if table.device.type != "cpu":  # CUDA's kernel works out its places in the indices' own type
        rows, starts = rows.long(), starts.long()
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


def spread_rows(bag_gradient: Tensor, rows: Tensor, weights: Tensor, bags: Tensor, table_rows: int) -> Tensor:
    """The gradient of `sum_rows` for its table, where tap `t` is in bag `bags[t]`.

    Sorting the taps by row makes this another `sum_rows`, which is faster than torch's own backward.
    """
    order = torch.sort(rows, stable=True).indices
    counts = torch.bincount(rows, minlength=table_rows)
    starts = (counts.cumsum(0) - counts).to(bags.dtype)
    return sum_rows(bag_gradient, bags[order], weights[order], starts)


class SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor, starts: Tensor, bags: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, bags)
        ctx.table_rows = len(table)
        return sum_rows(table, rows, weights, starts)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, bags = ctx.saved_tensors
        return spread_rows(gradient.contiguous(), rows, weights, bags, ctx.table_rows), None, None, None, None


def crossed_taps(y_first: Tensor, y_count: Tensor, x_first: Tensor, x_count: Tensor) -> tuple[Tensor, ...]:
    """For bags that read a run of taps along y times a run along x. The arguments broadcast to the bags' shape.

    Gives each tap's place in the two runs' lists, each bag's first tap, and each tap's bag.
    """
    counts = y_count * x_count
    bags = torch.repeat_interleave(counts.flatten())
    starts = counts.flatten().cumsum(0) - counts.flatten()

    def of_each_tap(by_bag: Tensor) -> Tensor:
        return by_bag.expand_as(counts).flatten().index_select(0, bags)

    place, across = torch.arange(len(bags), device=bags.device) - starts.index_select(0, bags), of_each_tap(x_count)
    line = torch.div(place, across, rounding_mode="trunc")
    return of_each_tap(y_first) + line, of_each_tap(x_first) + place - line * across, starts, bags


def working_type(tensor: Tensor) -> torch.dtype:
    """Half precision cannot hold a pixel's position."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def index_type(largest: int) -> torch.dtype:
    return torch.int32 if largest < 2**31 else torch.int64

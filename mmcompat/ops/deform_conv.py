"""Deformable convolution, plain (DCNv1) and modulated (DCNv2)."""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.modules.utils import _pair

from mmcompat.ops.layout import in_current_layout
from mmcompat.ops.matmul import batch_product
from mmcompat.ops.sampling import index_type, spread_rows, sum_rows, working_type

_CORNERS = 4


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """`im2col_step` is accepted and unused: any batch size works."""
    if bias:
        raise ValueError("deform_conv2d has no bias")
    return modulated_deform_conv2d(input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """A position that is outside the input, or not a number, samples zero and passes no gradient."""
    batch, channels, height, width = input.shape
    out_channels, _, kernel_h, kernel_w = weight.shape
    if weight.shape[1] * groups != channels or channels % deform_groups:
        raise ValueError(f"{channels} input channels do not fit a weight of {tuple(weight.shape)} and the groups")
    dtype = working_type(offset)
    axes = zip((height, width), (kernel_h, kernel_w), _pair(stride), _pair(padding), _pair(dilation))
    grid_y, grid_x = (_undeformed_positions(*axis).to(input.device, dtype) for axis in axes)
    out_h, out_w, kernel_area = len(grid_y), len(grid_x), kernel_h * kernel_w

    def fitted(field: Tensor, values: int) -> Tensor:
        planes = deform_groups * kernel_area * values
        if field.shape[:2] != (batch, planes) or field.shape[2] * field.shape[3] < out_h * out_w:
            raise ValueError(f"expected an offset or mask of {(batch, planes, out_h, out_w)}, got {tuple(field.shape)}")
        # DyHead passes a field larger than the output. mmcv's kernels read its leading elements, and weights are
        # trained that way.
        return field.flatten(1)[:, : planes * out_h * out_w].to(dtype).reshape(batch, planes, out_h, out_w)

    def by_sample(field: Tensor, values: int) -> Tensor:
        """(value, batch, out_h, out_w, kernel_h, kernel_w, deform group)"""
        field = fitted(field, values).reshape(batch, deform_groups, kernel_h, kernel_w, values, out_h, out_w)
        return field.permute(4, 0, 5, 6, 2, 3, 1).contiguous()

    if input.device.type == "cuda":  # where torchvision's is twice as fast
        from torchvision.ops import deform_conv2d as theirs

        options = [None if bias is None else bias.to(dtype), _pair(stride), _pair(padding), _pair(dilation)]
        modulation = None if mask is None else fitted(mask, 1)
        shifts = fitted(offset, 2).nan_to_num(-1e6)  # at which it would read outside its memory
        return theirs(input.to(dtype), shifts, weight.to(dtype), *options, modulation).to(offset.dtype)
    with torch.autocast(input.device.type, enabled=False):
        shift_y, shift_x = by_sample(offset, 2)
        y = shift_y + grid_y.view(out_h, 1, kernel_h, 1, 1)
        x = shift_x + grid_x.view(1, out_w, 1, kernel_w, 1)
        rows, weights = _corner_taps(y, x, None if mask is None else by_sample(mask, 1)[0], height, width)
        # A border of zeros spares a test of each corner.
        table = F.pad(input.to(dtype).permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).contiguous()
        # Sampling stays in float32 whatever the product is done in.
        kernel = weight.to(torch.bfloat16 if offset.dtype == torch.bfloat16 else dtype)
        kernel = kernel.permute(0, 2, 3, 1).reshape(groups, out_channels // groups, -1)
        output = _SampleAndMultiply.apply(table.view(-1, channels // deform_groups), rows, weights, kernel, kernel_area)
        output = output.transpose(0, 1).reshape(batch, out_h, out_w, out_channels)
        if bias is not None:
            output = output + bias.to(dtype)
    return in_current_layout(output.permute(0, 3, 1, 2).to(offset.dtype))


def _undeformed_positions(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Tensor:
    """(output position, kernel position), along one axis."""
    outputs = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    if outputs < 1:
        raise ValueError(f"convolution input is too small: a side of {size} gives {outputs} outputs")
    return (torch.arange(outputs) * stride - padding)[:, None] + torch.arange(kernel) * dilation


def _corner_taps(y: Tensor, x: Tensor, mask: Tensor | None, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The four rows of the bordered table that each position reads, and their weights."""
    batch, deform_groups = y.shape[0], y.shape[-1]
    inside = (y > -1) & (y < height) & (x > -1) & (x < width)
    outside = y.new_full((), -1)  # the border's corner, which is zero
    y, x = torch.where(inside, y, outside), torch.where(inside, x, outside)
    top, left = y.detach().floor(), x.detach().floor()
    down, right = y - top, x - left
    lower, upper = (down, 1 - down) if mask is None else (down * mask, (1 - down) * mask)
    upper_right, lower_right = upper * right, lower * right
    weights = torch.stack([upper - upper_right, upper_right, lower - lower_right, lower_right], -1)

    line, image = (width + 2) * deform_groups, (height + 2) * (width + 2) * deform_groups
    integer = index_type(max(batch * image, weights.numel()))
    origin = torch.arange(batch).view(-1, 1, 1, 1, 1, 1) * image + torch.arange(deform_groups) + line + deform_groups
    first = origin.to(y.device, integer) + top.to(integer) * line + left.to(integer) * deform_groups
    rows = torch.stack([first, first + deform_groups, first + line, first + (line + deform_groups)], -1)
    return rows.flatten(), weights.flatten()


class _SampleAndMultiply(torch.autograd.Function):
    """Samples are nine times the input's size, so backward samples again where autograd would keep them."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor, kernel: Tensor, kernel_area: int) -> Tensor:
        ctx.save_for_backward(table, rows, weights, kernel)
        ctx.kernel_area = kernel_area
        columns = _columns(_sample(table, rows, weights), kernel, kernel_area)
        # Detached, since autograd forbids in-place changes, such as ReLU's, to a view that a Function returns.
        return batch_product(columns, kernel.transpose(1, 2)).to(table.dtype).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, weights, kernel = (saved.detach() for saved in ctx.saved_tensors)
        for_table, _, for_weights, for_kernel, _ = ctx.needs_input_grad
        table_gradient = weights_gradient = kernel_gradient = None
        gradient = gradient.to(kernel.dtype).contiguous()
        with torch.enable_grad():
            # Older torch differentiates the weights only if the table asks for a gradient too. None is computed.
            samples = _sample(table.requires_grad_(for_weights), rows, weights.requires_grad_(for_weights))
        if for_kernel:
            kernel_gradient = batch_product(gradient.transpose(1, 2), _columns(samples, kernel, ctx.kernel_area))
        if for_table or for_weights:
            by_group = batch_product(gradient, kernel).to(table.dtype)
            by_group = by_group.unflatten(2, (ctx.kernel_area, kernel.shape[2] // ctx.kernel_area))
            sample_gradient = by_group.permute(1, 2, 0, 3).reshape(samples.shape)
            if for_weights:
                (weights_gradient,) = torch.autograd.grad(samples, weights, sample_gradient)
            if for_table:
                bags = torch.arange(len(rows), dtype=rows.dtype, device=rows.device) >> 2
                table_gradient = spread_rows(sample_gradient, rows, weights, bags, len(table))
        return table_gradient, None, weights_gradient, kernel_gradient, None


def _sample(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return sum_rows(table, rows, weights, torch.arange(0, len(rows), _CORNERS, dtype=rows.dtype, device=rows.device))


def _columns(samples: Tensor, kernel: Tensor, kernel_area: int) -> Tensor:
    """(group, output position, kernel position and channel). No copy is made for one group."""
    groups, _, length = kernel.shape
    positions = samples.numel() // (groups * length)
    by_group = samples.view(positions, kernel_area, groups, length // kernel_area).permute(2, 0, 1, 3)
    return by_group.reshape(groups, positions, length).to(kernel.dtype)

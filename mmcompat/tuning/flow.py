"""Faster versions of torch's functions, chosen from the tensors that each call really gets.

Nothing here knows which module made a call. So it does not matter what a model shares, skips or reconfigures.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Container

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from mmcompat.ops.matmul import product
from mmcompat.tuning import kernels, norms, pointwise
from mmcompat.tuning.folding import Convolution, Norm, folded_bias, folded_weight
from mmcompat.tuning.fusion import ACTIVATIONS, Fusion
from mmcompat.tuning.onednn import CAN_FUSE, Geometry
from mmcompat.tuning.postponed import Placeholder, Postponed, Waiting
from mmcompat.tuning.row_pairs import convolve_row_pairs, row_kernels
from mmcompat.tuning.views import CopiedView
from mmcompat.versions import satisfied

# Narrower layers predict boxes and scores. They cost little, and keep float32's precision.
_NARROWEST_IN_BF16 = 96
_MOST_PIXELS_IN_ONE_SUM = 1024
_SMALLEST_LINEAR = 2**24  # multiply-adds


class Flow(TorchFunctionMode):
    """Sees every op of one forward. A method that returns None leaves the call to torch, with its own errors."""

    def __init__(self, kernel_shapes: Container[torch.Size], may_fold: bool, bf16: bool) -> None:
        # Of the model's layers. Other kernels are predicted ones, as in SOLOv2's loss, and are left alone.
        self._kernel_shapes = kernel_shapes
        self._may_fold, self._bf16 = may_fold, bf16
        self.stays_in_bf16 = False  # from layer to layer
        self.is_paused = False
        self._postponed: list[Waiting] = []
        self._copied_views: list[CopiedView] = []
        self._bf16_kernels: dict[object, tuple[Any, ...]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._postponed and args and type(args[0]) is Placeholder:
            joined = self._join(args[0], func, args[1:], kwargs)
            if joined is not None:
                return joined
        if self._postponed or self._copied_views:
            self.settle()
        faster = None if self.is_paused else _FASTER.get(func)
        result = faster(self, *args, **kwargs) if faster else None
        if result is None:
            result = func(*args, **kwargs)
        if self._copied_views:  # the op may have been a write, and its tensor may not live to see another
            self.settle_views()
        return result

    def _join(self, input: Placeholder, func: Any, args: Any, kwargs: Any) -> Any:
        """The result of an op that becomes part of the layer before it."""
        waiting = input.waiting
        if func is F.batch_norm:
            return self._fold(waiting, *args, **kwargs)
        if not isinstance(waiting, Fusion):
            return 4 if func is Tensor.dim else None  # BatchNorm asks
        if func is Tensor.dim:
            return len(waiting.shape)
        if func in ACTIVATIONS and not torch.is_grad_enabled():  # oneDNN's would hide a NaN from the loss
            activation, in_place = ACTIVATIONS[func](*args, **kwargs)
            if not in_place:
                return waiting.result(activation)
            waiting.settle(activation)
            return input
        return None

    def _wait(self, waiting: Waiting) -> Tensor:
        self._postponed.append(waiting)
        return waiting.placeholder()

    def settle(self) -> None:
        """Before any other op, which might read a result or change an input."""
        self.settle_views()
        while self._postponed:
            self._postponed.pop().settle()

    def settle_views(self) -> None:
        self._copied_views = [view for view in self._copied_views if view.synchronise()]

    def conv2d(
        self,
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        geometry = Geometry(_pair(stride), _pair(padding), _pair(dilation), groups)
        if not (self._takes(input, weight, bias) and self._is_sound(input, weight, geometry)):
            return (
                F.conv2d(input.float(), weight, bias, stride, padding, dilation, groups)
                if self._is_low(input)
                else None
            )
        convolution = Convolution(input, weight, bias, geometry)
        if CAN_FUSE and not self._takes_in_bf16(weight, self.stays_in_bf16) and _needs_no_gradient(input, weight, bias):
            return self._wait(Fusion(convolution))
        compute = functools.partial(self._convolve, convolution, None, self.stays_in_bf16)
        if not self._may_fold:
            return compute()
        return self._wait(Postponed(convolution, torch.bfloat16 if self.stays_in_bf16 else torch.float32, compute))

    def linear(self, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
        fits = self._takes(input, weight, bias) and weight.dim() == 2 and input.shape[-1:] == weight.shape[1:]
        if not fits or input.numel() * len(weight) < _SMALLEST_LINEAR:
            return None
        if self._takes_in_bf16(weight, False):
            return F.linear(*_as(torch.bfloat16, input, weight, bias)).float()
        if CAN_FUSE and input.dtype == torch.float32 and _needs_no_gradient(input, weight, bias):
            return self._wait(Fusion(Convolution(input, weight, bias, Geometry())))
        if not kernels.suits_pointwise(input, weight):
            return F.linear(input.float(), weight, bias)
        return kernels.on_rows(input.float(), lambda image: pointwise.convolve(image, weight[:, :, None, None], bias))

    def mm(self, left: Any, right: Any = None, **named: Any) -> Tensor | None:
        fits = not named and _is_plain(left) and _is_plain(right) and left.dim() == right.dim() == 2
        if not (fits and left.shape[1] == len(right) and _needs_no_gradient(left, right)):
            return None
        return None if torch.is_autocast_cpu_enabled() else product(left.detach(), right.detach()).contiguous()

    def batch_norm(
        self,
        input: Any,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        running = [each for each in (running_mean, running_var) if each is not None]
        if not (training and _rounds_much(input, len(input))):
            return None
        if _has_exact_norm(input, weight, bias, *running):
            return norms.BatchNorm.apply(input, weight, bias, (running_mean, running_var), momentum, eps)
        return F.batch_norm(input.contiguous(), running_mean, running_var, weight, bias, training, momentum, eps)

    def group_norm(
        self, input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Tensor | None:
        if _is_plain(input) and input.shape[2:] == (1, 1):  # whose layout torch 2.2's backward mistakes
            return F.group_norm(input.flatten(2), num_groups, weight, bias, eps)[..., None]
        if isinstance(input, Tensor) and _needs_no_gradient(input) and not _needs_no_gradient(weight, bias):
            # Channels-last, torch 2.10's backward writes the input's gradient to a null pointer.
            return F.group_norm(input.contiguous(), num_groups, weight, bias, eps)
        if not _rounds_much(input, 1):
            return None
        if _has_exact_norm(input, weight, bias) and input.shape[1] % num_groups == 0:
            return norms.GroupNorm.apply(input, weight, bias, num_groups, eps)
        return F.group_norm(input.contiguous(), num_groups, weight, bias, eps)

    def view(self, tensor: Tensor, *shape: Any, **named: Any) -> Tensor:
        try:
            return tensor.view(*shape, **named)
        except RuntimeError as error:
            if "stride" not in str(error):
                raise
        copy = tensor.contiguous()
        self._copied_views.append(CopiedView(tensor, copy))
        return copy.view(*shape, **named)

    def view_as(self, tensor: Tensor, other: Tensor) -> Tensor:
        return self.view(tensor, other.shape)

    def _takes_in_bf16(self, weight: Tensor, stays_in_bf16: bool) -> bool:
        return self._bf16 and (stays_in_bf16 or len(weight) >= _NARROWEST_IN_BF16)

    def _is_low(self, input: Any) -> bool:
        return self.stays_in_bf16 and getattr(input, "dtype", None) == torch.bfloat16

    def _takes(self, input: Any, weight: Any, bias: Any) -> bool:
        return (
            _is_plain(weight)
            and (_is_plain(input) or self._is_low(input))
            and input.numel() > 0
            and (bias is None or (_is_plain(bias) and bias.shape == weight.shape[:1]))
            and not torch.is_autocast_cpu_enabled()
        )

    def _is_sound(self, input: Tensor, weight: Tensor, geometry: Geometry) -> bool:
        stride, padding, dilation, groups = geometry
        return (
            input.dim() == 4
            and weight.shape in self._kernel_shapes
            and [*map(type, (*stride, *padding, *dilation, groups))] == [int] * 7
            and min(*stride, *dilation, groups) > 0 <= min(padding)
            and input.shape[1] == weight.shape[1] * groups
            and len(weight) % groups == 0
            and min(geometry.output_shape(input, weight)) > 0
        )

    def _fold(
        self,
        waiting: Any,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        """The convolution's own result stays postponed, and is computed too if anything still holds it."""
        terms = [running_mean, running_var, *(term for term in (weight, bias) if term is not None)]
        if training or not all(
            _is_plain(term) and term.shape == waiting.convolution.weight.shape[:1] for term in terms
        ):
            return None
        norm = Norm(running_mean, running_var, weight, bias, eps)
        if isinstance(waiting, Fusion):
            is_open = waiting.norm is None and not waiting.is_linear
            return self._wait(Fusion(waiting.convolution, norm)) if is_open and _needs_no_gradient(*terms) else None
        if waiting.with_grad != torch.is_grad_enabled():
            return None
        return self._convolve(waiting.convolution, norm, waiting.dtype == torch.bfloat16)

    def _convolve(self, convolution: Convolution, norm: Norm | None, stays_in_bf16: bool) -> Tensor:
        input, geometry = convolution.input, convolution.geometry
        if not self._takes_in_bf16(convolution.weight, stays_in_bf16):
            return kernels.convolve(input, folded_weight(convolution, norm), folded_bias(convolution, norm), geometry)
        input = input.to(torch.bfloat16, memory_format=torch.channels_last)
        in_pairs = kernels.suits_row_pairs(input, convolution.weight, geometry)
        weights, bias = self._bf16_kernel(convolution, norm, in_pairs)
        output = (
            convolve_row_pairs(input, weights, bias)
            if in_pairs
            else kernels.convolve(input, weights[0], bias, geometry)
        )
        return output if stays_in_bf16 else output.float()

    def _bf16_kernel(self, convolution: Convolution, norm: Norm | None, in_pairs: bool) -> tuple[list[Tensor], Any]:
        """Converted once a forward, since a head runs on every level of the pyramid."""
        sources = [each for each in (convolution.weight, convolution.bias, *(norm or ())) if isinstance(each, Tensor)]
        key = (*((id(each), each._version) for each in sources), in_pairs, torch.is_grad_enabled())
        if key in self._bf16_kernels:
            return self._bf16_kernels[key][0]
        weight, bias = folded_weight(convolution, norm), folded_bias(convolution, norm)
        bias, *weights = _as(torch.bfloat16, bias, *(row_kernels(weight) if in_pairs else [weight]))
        converted = [part.contiguous(memory_format=torch.channels_last) for part in weights], bias
        if isinstance(convolution.weight, nn.Parameter):  # any other is made anew for each call
            self._bf16_kernels[key] = (converted, sources)  # which keeps their ids their own
        return converted


_FASTER: dict[object, Callable[..., Tensor | None]] = {
    F.conv2d: Flow.conv2d,
    F.linear: Flow.linear,
    torch.mm: Flow.mm,
    F.batch_norm: Flow.batch_norm,
    F.group_norm: Flow.group_norm,
    Tensor.view: Flow.view,
    Tensor.view_as: Flow.view_as,
}


def _needs_no_gradient(*tensors: Tensor | None) -> bool:
    return not (torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors))


def _rounds_much(maps: Any, images: int) -> bool:
    """Whether torch would take these maps' statistics with its channels-last kernel, over many pixels."""
    is_last = _is_plain(maps) and maps.dim() == 4 and maps.is_contiguous(memory_format=torch.channels_last)
    return is_last and not maps.is_contiguous() and images * maps.shape[2] * maps.shape[3] > _MOST_PIXELS_IN_ONE_SUM


def _has_exact_norm(maps: Tensor, *terms: Any) -> bool:
    """Older torch has no quick backward for that layout."""
    return satisfied("torch>=2.1") and all(_is_plain(term) and term.shape == maps.shape[1:2] for term in terms)


def _is_plain(value: Any) -> bool:
    if type(value) not in (Tensor, nn.Parameter):
        return False
    return value.dtype == torch.float32 and value.device.type == "cpu" and value.layout == torch.strided


def _as(dtype: torch.dtype, *tensors: Any) -> list[Any]:
    return [None if tensor is None else tensor.to(dtype) for tensor in tensors]

"""A convolution that waits for the next op, which may be a BatchNorm that folds into it."""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch
from torch import Tensor

from mmcompat.tuning.folding import Convolution
from mmcompat.tuning.gradients import convolution_gradients
from mmcompat.tuning.onednn import Geometry


class Waiting:
    """Hands out a tensor with no values yet. `settle` makes that very tensor the result, unless it is gone."""

    def placeholder(self) -> Tensor:
        raise NotImplementedError

    def settle(self) -> None:
        raise NotImplementedError

    def _awaited(self, tensor: Any) -> Tensor:
        tensor.__class__, tensor.waiting = Placeholder, self
        self._tensor = weakref.ref(tensor)
        return tensor

    def _released(self) -> Tensor | None:
        tensor: Any = self._tensor()
        if type(tensor) is not Placeholder:
            return None
        tensor.__class__ = Tensor  # type: ignore[assignment]
        del tensor.waiting
        return tensor


class Postponed(Waiting):
    """One that autograd follows."""

    def __init__(self, convolution: Convolution, dtype: torch.dtype, compute: Callable[[], Tensor]) -> None:
        self.convolution, self.dtype, self._compute = convolution, dtype, compute
        self.with_grad = torch.is_grad_enabled()

    def placeholder(self) -> Tensor:
        return self._awaited(_Unfilled.apply(*self.convolution, self.dtype))

    def settle(self) -> None:
        tensor = self._released()
        if tensor is not None:
            with torch.set_grad_enabled(self.with_grad):
                _Fill.apply(tensor.detach_(), self._compute())


class Placeholder(Tensor):
    waiting: Waiting

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """For the ops that torch 1.x does not show to a mode, such as indexing."""
        _settle_all([*args, *(kwargs or {}).values()])
        return func(*args, **(kwargs or {}))


def _settle_all(values: Any) -> None:
    for value in values:
        if type(value) is Placeholder:
            value.waiting.settle()
        elif isinstance(value, (list, tuple)):
            _settle_all(value)


class _Unfilled(torch.autograd.Function):
    """An autograd Function notes its inputs' history before any op is seen, so a placeholder has the right one."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Any, geometry: Geometry, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.geometry = geometry
        return torch.empty_strided(geometry.output_shape(input, weight), (0,) * 4, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        return (*convolution_gradients(gradient, input, weight, ctx.geometry, ctx.needs_input_grad[:3]), None, None)


class _Fill(torch.autograd.Function):
    """`copy_`, without the copy."""

    @staticmethod
    def forward(ctx: Any, placeholder: Tensor, result: Tensor) -> Tensor:
        ctx.mark_dirty(placeholder)
        return placeholder.set_(result.detach())  # type: ignore[call-overload]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient

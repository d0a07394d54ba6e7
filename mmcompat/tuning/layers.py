"""Tuned forwards. Each is set on one layer, whose class, parameters and state dict stay as they are."""

from __future__ import annotations

import contextvars
import dataclasses
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmcompat.ops.layout import channels_last_is_safe, in_current_layout
from mmcompat.ops.matmul import has_onednn
from mmcompat.tuning import kernels
from mmcompat.tuning.row_pairs import convolve_row_pairs, row_kernels

# True inside a backbone or neck, which keeps its activations in bfloat16 from layer to layer.
_stays_low: contextvars.ContextVar[bool] = contextvars.ContextVar("stays_low", default=False)
# For as long as a region runs.
_low_kernels: contextvars.ContextVar[dict[object, tuple[list[Tensor], Any]]] = contextvars.ContextVar("low_kernels")
# Narrower layers predict boxes and scores. They cost little, and keep float32's precision.
_NARROWEST_IN_BF16 = 96
_ALREADY_NORMALISED = "mmcompat_normalised_by"


def applies_to(input: Any, weight: Tensor) -> bool:
    is_plain = type(input) is Tensor and weight.device.type == "cpu" and weight.dtype == torch.float32
    is_recorded = torch.jit.is_tracing() or torch.is_autocast_cpu_enabled()
    return is_plain and not is_recorded and input.numel() > 0 and input.is_floating_point() and has_onednn()


@dataclasses.dataclass(eq=False)
class TunedForward:
    layer: Any

    def stock(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.layer).forward(self.layer, *args, **kwargs)


@dataclasses.dataclass(eq=False)
class Convolution(TunedForward):
    bf16: bool = False
    # The parent and attribute of the norm that takes this layer's output and nothing else.
    norm: tuple[nn.Module, str] | None = None

    def __call__(self, input: Tensor) -> Tensor:
        layer = self.layer
        if not applies_to(input, layer.weight) or input.dim() != 4:
            return self.stock(input)
        norm = self._foldable_norm()
        if self.bf16 and (_stays_low.get() or layer.out_channels >= _NARROWEST_IN_BF16):
            input = input.to(torch.bfloat16, memory_format=torch.channels_last)
            in_pairs = kernels.suits_row_pairs(layer, input)
            weights, bias = self._low_kernel(norm, in_pairs)
            output = (
                convolve_row_pairs(input, weights, bias)
                if in_pairs
                else kernels.convolve(layer, input, weights[0], bias)
            )
        else:
            output = kernels.convolve(layer, input.float(), *self._kernel(norm))
        output = in_current_layout(output if _stays_low.get() else output.float())
        if norm is not None:
            setattr(output, _ALREADY_NORMALISED, id(norm))
        return output

    def _kernel(self, norm: Any) -> tuple[Tensor, Any]:
        layer = self.layer
        # ConvAWS standardises its weight.
        weight = layer._get_weight(layer.weight) if hasattr(layer, "weight_gamma") else layer.weight
        if norm is None:
            return weight, layer.bias
        # Anew at every step and inside the graph: the affine terms may train, and EMA writes through `.data`.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias + ((0 if layer.bias is None else layer.bias) - norm.running_mean) * scale
        return weight * scale.view(-1, 1, 1, 1), shift

    def _low_kernel(self, norm: Any, in_pairs: bool) -> tuple[list[Tensor], Any]:
        """Converted once a forward, since a head runs on every level of the pyramid."""
        converted, key = _low_kernels.get({}), (self, in_pairs, torch.is_grad_enabled())
        if key not in converted:
            weight, bias = self._kernel(norm)
            bias, *weights = _as(torch.bfloat16, bias, *(row_kernels(weight) if in_pairs else [weight]))
            converted[key] = [part.contiguous(memory_format=torch.channels_last) for part in weights], bias
        return converted[key]

    def _foldable_norm(self) -> Any:
        # Outside known code, a caller may want the convolution's own output.
        norm: Any = getattr(*self.norm) if self.norm and channels_last_is_safe.get() else None
        is_tuned = isinstance(norm, _BatchNorm) and isinstance(vars(norm).get("forward"), Norm)
        return norm if is_tuned and not norm.training and norm.affine and norm.track_running_stats else None


@dataclasses.dataclass(eq=False)
class Standardisation:
    """ConvAWS's `_get_weight` as one fused op. Its variance is the unbiased one, and `layer_norm`'s is not."""

    layer: Any

    def __call__(self, weight: Tensor) -> Tensor:
        count = weight[0].numel()
        if weight.device.type != "cpu" or count == 1 or torch.jit.is_tracing():
            return type(self.layer)._get_weight(self.layer, weight)
        biased = (count - 1) / count
        standard = torch.nn.functional.layer_norm(weight, weight.shape[1:], eps=1e-5 * biased)
        return (standard * (self.layer.weight_gamma * biased**0.5)).add_(self.layer.weight_beta)


class Norm(TunedForward):
    def __call__(self, input: Tensor) -> Tensor:
        return input if vars(input).pop(_ALREADY_NORMALISED, None) == id(self.layer) else self.stock(input)


@dataclasses.dataclass(eq=False)
class Linear(TunedForward):
    bf16: bool = False

    def __call__(self, input: Tensor) -> Tensor:
        layer = self.layer
        if not applies_to(input, layer.weight) or input.numel() * layer.out_features < 2**24:
            return self.stock(input)
        is_low = self.bf16 and layer.out_features >= _NARROWEST_IN_BF16
        return kernels.linear(
            *_as(torch.bfloat16 if is_low else torch.float32, input, layer.weight, layer.bias)
        ).float()


@dataclasses.dataclass(eq=False)
class Region(TunedForward):
    """A module all of whose parts take any layout. What leaves it for other code is contiguous float32."""

    keeps_bf16: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_outermost = not channels_last_is_safe.get()
        if is_outermost and not self._may_start():
            return self.stock(*args, **kwargs)
        tokens = channels_last_is_safe.set(True), _stays_low.set(self.keeps_bf16 or _stays_low.get())
        kernels_token = _low_kernels.set({})
        try:
            output = self.stock(*args, **kwargs)
        finally:
            _low_kernels.reset(kernels_token)
            channels_last_is_safe.reset(tokens[0])
            _stays_low.reset(tokens[1])
        return _handed_on(output, is_outermost) if is_outermost or not _stays_low.get() else output

    def _may_start(self) -> bool:
        """A hook is someone else's code. So is a part that was put in since the model was tuned."""
        parameter = next(self.layer.parameters(), None)
        if parameter is None or parameter.device.type != "cpu" or torch.jit.is_tracing():
            return False
        parts = list(self.layer.modules())
        return all(hasattr(part, "mmcompat_takes_any_layout") for part in parts) and not any(
            part._forward_hooks or part._forward_pre_hooks for part in parts[1:]
        )


def _as(dtype: torch.dtype, *tensors: Any) -> list[Any]:
    return [None if tensor is None else tensor.to(dtype) for tensor in tensors]


def _handed_on(node: Any, contiguous: bool) -> Any:
    if isinstance(node, Tensor):
        node = node.float() if node.dtype == torch.bfloat16 else node
        return node.contiguous() if contiguous and node.dim() == 4 else node
    return type(node)(_handed_on(child, contiguous) for child in node) if type(node) in (list, tuple) else node

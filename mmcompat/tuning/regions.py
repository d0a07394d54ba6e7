"""Where tuning applies: the outermost module whose code is all upstream's, unhooked and unchanged.

That is decided at every call, and a model holds nothing of it but one string. Inside a region, maps are channels-last.
What leaves it, and what a dense head hands to its loss and post-processing, is laid out as in stock.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from typing import Any, Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.nn.modules.batchnorm import _BatchNorm

from mmcompat import choices
from mmcompat.log import say_once
from mmcompat.ops.layout import channels_last_is_safe
from mmcompat.ops.matmul import has_onednn
from mmcompat.scopes import holding
from mmcompat.tuning import kept, timing
from mmcompat.tuning.flow import Flow
from mmcompat.tuning.transposing import channels_first
from mmcompat.versions import OPENMMLAB, satisfied

_UPSTREAM = ("torch.nn.modules.", "mmcompat.", *(f"{name}." for name in OPENMMLAB))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclasses.dataclass
class _Region:
    flow: Flow
    parts: set[int]  # the modules' ids


_current: contextvars.ContextVar[_Region | None] = contextvars.ContextVar("region", default=None)


def tune(model: nn.Module, bf16: bool) -> None:
    """Takes effect in the modules whose `__call__` goes through `call`."""
    trunks = trunks_of(model)
    for part in model.modules():
        vars(part)["mmcompat_tuning"] = "fp32" if not bf16 else "bf16 throughout" if part in trunks else "bf16"


def trunks_of(model: nn.Module) -> list[nn.Module]:
    found = (getattr(part, name, None) for part in model.modules() for name in ("backbone", "neck"))
    return [each for each in found if isinstance(each, nn.Module)]


def is_upstreams(part: nn.Module) -> bool:
    homes = (str(getattr(each, "__module__", "")) for each in (type(part), type(part).forward))
    return "forward" not in vars(part) and all(home.startswith(_UPSTREAM) for home in homes)


def is_active() -> bool:
    return _current.get() is not None


def would_tune(module: nn.Module) -> bool:
    is_marked = "mmcompat_tuning" in vars(module) and not _is_compiling()
    return is_marked and _is_eager() and not any(map(_obstacle, module.modules())) and not _has_global_hooks()


def call(module: nn.Module, stock: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`stock(*args, **kwargs)`, which calls `module`."""
    if _is_compiling():
        return stock(*args, **kwargs)
    region = _current.get()
    if region is not None and id(module) in region.parts:
        return _call_inside(region.flow, module, stock, args, kwargs)
    if region is not None:  # a model that hides from `modules()`, such as a distillation teacher
        with _paused(region.flow):
            return call(module, stock, as_in_stock(args), as_in_stock(kwargs))
    parts = list(module.modules()) if "mmcompat_tuning" in vars(module) and _is_eager() else []
    if not parts or not _may_start(parts):
        return stock(*args, **kwargs)
    with _started(parts, module.mmcompat_tuning != "fp32") as flow:
        output = _call_inside(flow, module, stock, args, kwargs)
    return as_in_stock(output)


def _call_inside(flow: Flow, module: nn.Module, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if vars(module).get("mmcompat_tuning") == "bf16 throughout" and not flow.stays_in_bf16 and _takes_bf16(module):
        flow.stays_in_bf16 = True
        try:
            return mapped(Tensor.float, stock(*args, **kwargs), lambda tensor: tensor.dtype == torch.bfloat16)
        finally:
            flow.stays_in_bf16 = False
    output = stock(*args, **kwargs)
    # Code that follows a dense head edits what `.permute().reshape()` gives it, which has to be a copy.
    return as_in_stock(output) if ".dense_heads." in type(module).__module__ else output


def as_in_stock(node: Any) -> Any:
    return mapped(channels_first, node, lambda tensor: tensor.dim() > 2 and tensor.layout == torch.strided)


def mapped(change: Callable[[Tensor], Tensor], node: Any, applies: Callable[[Tensor], bool]) -> Any:
    if isinstance(node, Tensor):
        return change(node) if applies(node) else node
    if type(node) is dict:
        return {key: mapped(change, child, applies) for key, child in node.items()}
    return type(node)(mapped(change, child, applies) for child in node) if type(node) in (list, tuple) else node


@contextlib.contextmanager
def _started(parts: list[nn.Module], bf16: bool) -> Iterator[Flow]:
    if not choices.are_pinned():
        choices.use(timing.of_this_machine())
    if torch.is_grad_enabled():
        kept.release([part.weight for part in parts if isinstance(part, (nn.Conv2d, nn.Linear))])
    shapes = {part.weight.shape for part in parts if isinstance(part, nn.Conv2d)}
    options = (shapes, any(isinstance(part, _BatchNorm) and not part.training for part in parts), bf16)
    mode: Any = Flow(*options) if satisfied("torch>=1.13") else Flow.push(*options)
    try:
        with mode as flow, _within(_Region(flow, set(map(id, parts)))):
            yield flow
    finally:
        flow.settle()


@contextlib.contextmanager
def _paused(flow: Flow) -> Iterator[None]:
    flow.is_paused = True
    try:
        with _within(None):
            yield
    finally:
        flow.is_paused = False


@contextlib.contextmanager
def _within(region: _Region | None) -> Iterator[None]:
    with holding(_current, region), holding(channels_last_is_safe, region is not None):
        yield


def _is_compiling() -> bool:
    return hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling()


def _is_eager() -> bool:
    """Whether ops are simply run: not traced, transformed or watched."""
    return has_onednn() and not (
        torch.jit.is_tracing()
        or hasattr(nn.Module.__call__, "__wrapped__")  # as torch.fx does
        or torch.is_autocast_cpu_enabled()
        or torch.is_inference_mode_enabled()  # it counts no writes, which `CopiedView` needs
        or torch.autograd.forward_ad._current_level >= 0
        or getattr(torch._C, "_are_functorch_transforms_active", bool)()
        or getattr(torch._C, "_len_torch_dispatch_stack", bool)()
    )


def _may_start(parts: list[nn.Module]) -> bool:
    first = next(parts[0].parameters(), None)
    if first is None or first.device.type != "cpu" or first.dtype != torch.float32:
        return False
    if _has_global_hooks():
        say_once("tuning stands down while there is a hook on every module")
        return False
    for part in parts:
        if obstacle := _obstacle(part):
            say_once(f"tuning leaves {type(part).__name__}, and the layers beside it, as in stock: {obstacle}")
            return False
    return True


def _has_global_hooks() -> bool:
    return any(getattr(every_module, f"_global{hooks}", None) for hooks in _HOOKS)


def _obstacle(part: nn.Module) -> str | None:
    own = vars(part)
    if not is_upstreams(part):
        return "its code is not upstream's"
    if any(map(own.get, _HOOKS)):
        return "it has a hook"
    return "backward repeats its forward" if own.get("with_cp") else None


def _takes_bf16(trunk: nn.Module) -> bool:
    """Whether every layer with weights takes bfloat16 maps."""
    return all(
        isinstance(part, (nn.Conv2d, _BatchNorm, nn.GroupNorm)) or "DeformConv" in type(part).__name__
        for part in trunk.modules()
        if any(weight is not None for weight in part._parameters.values())
    )

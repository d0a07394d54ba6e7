"""Code that takes a GPU for granted, where there is none."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
from pathlib import Path
from typing import Any, Callable, ContextManager

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmcompat.integrations.engine.engines import installed_engine
from mmcompat.patching import Original, Overlay, arguments
from mmcompat.versions import satisfied

_ASKS_FOR_CUDA = re.compile(rb"(?m)^[^#>`\n]*(\.cuda\(|\.to\(.cuda)")  # outside comments and examples
_PORTABLE = ("torch", "mmcv", "mmengine", "mmcompat")


def default_to_cpu(original: Original, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    if call.arguments["device"] in ("cuda", "cuda:0") and installed_engine().on_cpu():
        call.arguments["device"] = "cpu"
    return original(*call.args, **call.kwargs)


def stay_on_cpu(original: Original, model: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    """A model's `cuda`. Its caller, which may be a script, asks for the current GPU next."""
    if not installed_engine().on_cpu():
        return original(model, *args, **kwargs)
    caller = sys._getframe(2).f_globals

    def current_device() -> int:
        caller["torch"] = torch
        return 0

    if caller.get("torch") is torch and not (args or kwargs):
        caller["torch"] = Overlay(torch, cuda=Overlay(torch.cuda, current_device=current_device))
    return model


def cuda_means_cpu(model: nn.Module) -> ContextManager[object]:
    """Only for a model whose code asks for CUDA, since every op then passes through Python."""
    if not (installed_engine().on_cpu() and _asks_for_cuda(model)):
        return contextlib.nullcontext()
    return _OnCpu() if satisfied("torch>=1.13") else _OnCpu.push()


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to:
            args = tuple(map(_on_cpu, args))
        if kwargs and "device" in kwargs:
            kwargs = dict(kwargs, device=_on_cpu(kwargs["device"]))
        return function(*args, **(kwargs or {}))


def _on_cpu(device: object) -> object:
    return "cpu" if isinstance(device, (str, torch.device)) and str(device).startswith("cuda") else device


def _asks_for_cuda(model: nn.Module) -> bool:
    """In the files of its layers and their helpers, and in those of the classes that these import."""
    kinds = {type(each) for layer in model.modules() for each in (layer, *vars(layer).values())}
    homes = {base.__module__ for kind in kinds for base in kind.__mro__}
    imported = [each for home in homes for each in getattr(sys.modules.get(home), "__dict__", {}).values()]
    homes.update(each.__module__ for each in imported if inspect.isclass(each))
    return any(_file_asks(home) for home in homes if str(home).partition(".")[0] not in _PORTABLE)


@functools.lru_cache(maxsize=None)
def _file_asks(module: str) -> bool:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    may_ask = b"cuda" in source and b"def cuda(" not in source  # that only passes the call on
    return may_ask and bool(_ASKS_FOR_CUDA.search(source))

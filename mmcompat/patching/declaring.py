"""Declaring a change to upstream."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
from types import FunctionType
from typing import Any, Callable, ContextManager, Iterator, Sequence, TypeVar

from mmcompat.versions import satisfied

Function = TypeVar("Function", bound=Callable[..., Any])
Original = Callable[..., Any]  # upstream's function, as a wrapper gets it


@dataclasses.dataclass
class Patch:
    """One change to one target, written 'module:attribute', or 'module' for a patch around its import.

    'package.*:attribute' stands for each module of the package that has the attribute.
    """

    name: str
    target: str
    versions: tuple[str, ...]
    reason: str
    change: Callable[..., Any]
    # The target is the module's own name for another package's object, so other holders keep theirs.
    local: bool = False
    state: str = "waiting"  # or "applied", or "target absent"

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def needed(self) -> bool:
        left_out = os.environ.get("MMCOMPAT_WITHOUT", "").split(",")
        return self.name not in left_out and all(map(satisfied, self.versions))


class Overlay:
    """Stands in for a module in one upstream file, with a few names replaced."""

    def __init__(self, module: Any, **names: Any) -> None:
        self.__dict__.update(names, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__["_module"], name)


declared: dict[str, list[Patch]] = {}  # by module


def replaces(
    name: str, targets: str | Sequence[str], versions: Sequence[str], reason: str = "", local: bool = False
) -> Callable[[Function], Function]:
    """Declare `change(original) -> replacement` for each target. One declaration of a name gives its reason."""

    def declare(change: Function) -> Function:
        for target in [targets] if isinstance(targets, str) else targets:
            why = reason or next((p.reason for listed in declared.values() for p in listed if p.name == name), "")
            patch = Patch(name, target, tuple(versions), why, change, local)
            declared.setdefault(patch.module, []).append(patch)
        return change

    return declare


def wraps(
    name: str, targets: str | Sequence[str], versions: Sequence[str], reason: str = "", local: bool = False
) -> Callable[[Function], Function]:
    """Declare `wrapper(original, *args, **kwargs)` for each target function, method or property."""

    def declare(wrapper: Function) -> Function:
        replaces(name, targets, versions, reason, local)(functools.partial(_wrap, wrapper))
        return wrapper

    return declare


def around_import(
    name: str, module: str, versions: Sequence[str], reason: str
) -> Callable[[Callable[[], Iterator[None]]], Callable[[], ContextManager[None]]]:
    """Declare a generator that yields once, while the module is imported."""
    return lambda steps: replaces(name, module, versions, reason)(contextlib.contextmanager(steps))


def arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> inspect.BoundArguments:
    """A call's arguments by name, defaults included, for a wrapper to read or change."""
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return call


def _wrap(wrapper: Callable[..., Any], original: Any) -> Any:
    if isinstance(original, (staticmethod, classmethod)):
        return type(original)(_wrap(wrapper, original.__func__))
    if isinstance(original, property):
        return original.getter(_wrap(wrapper, original.fget))

    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # With the original's name it pickles as that does, and with its globals TorchScript compiles that one's source.
    names = getattr(original, "__globals__", globals())
    return functools.wraps(original)(FunctionType(patched.__code__, names, closure=patched.__closure__))

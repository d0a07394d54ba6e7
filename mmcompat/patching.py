"""Declared changes to upstream: apply, undo, list."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import functools
import inspect
import os
import sys
from types import FunctionType, ModuleType
from typing import Any, Callable, ContextManager, Iterator, Sequence, TypeVar

from mmcompat.importing import ImportWatcher
from mmcompat.versions import satisfied

Function = TypeVar("Function", bound=Callable[..., Any])

# Large packages that never import OpenMMLab. Passing over them keeps the search for bound names quick.
_NEVER_HOLDERS = ("torch.", "numpy.", "scipy.", "sympy.", "matplotlib.", "pandas.", "torchvision.", "triton.")


@dataclasses.dataclass
class Patch:
    """One change to one target, written 'module:attribute', or 'module' for a patch around its import."""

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


_declared: dict[str, list[Patch]] = {}
_unfinished: list[str] = []
_undo_steps: list[Callable[[], None]] = []


def patches() -> list[Patch]:
    """Every declared patch, for both lines of mmdet."""
    return sorted((patch for listed in _declared.values() for patch in listed), key=lambda patch: patch.name)


def replaces(
    name: str, targets: str | Sequence[str], versions: Sequence[str], reason: str, local: bool = False
) -> Callable[[Function], Function]:
    """Declare `change(original) -> replacement` for each target."""

    def declare(change: Function) -> Function:
        for target in [targets] if isinstance(targets, str) else targets:
            patch = Patch(name, target, tuple(versions), reason, change, local)
            _declared.setdefault(patch.module, []).append(patch)
        return change

    return declare


def wraps(
    name: str, targets: str | Sequence[str], versions: Sequence[str], reason: str, local: bool = False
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


def is_disabled() -> bool:
    return os.environ.get("MMCOMPAT_DISABLE", "0") not in ("", "0")


def apply() -> None:
    """Patch the targets that are imported, and each of the others when it is. Safe to call twice."""
    if is_disabled() or _watcher in sys.meta_path:
        return
    sys.meta_path.insert(0, _watcher)
    _unfinished[:] = [module for module in _declared if sys.modules.get(module)]
    _patch_finished()


def undo() -> None:
    """Put every original back. Objects that were built meanwhile stay as they are."""
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
    while _undo_steps:
        _undo_steps.pop()()
    for patch in patches():
        patch.state = "waiting"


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


@contextlib.contextmanager
def _importing(module: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for patch in _declared[module]:
            if patch.target == module and patch.needed:
                stack.enter_context(patch.change())
                patch.state = "applied"
        yield
    _patch_module(module)
    _patch_finished()


def _patch_finished() -> None:
    """The start-up hook may switch mmcompat on while a target is part-way through its own import."""
    for module in list(_unfinished):
        if (
            module in _unfinished
            and module in sys.modules
            and not getattr(sys.modules[module].__spec__, "_initializing", False)
        ):
            _unfinished.remove(module)
            _patch_module(module)


_watcher = ImportWatcher(_declared, _importing)


def _patch_module(module: str) -> None:
    for patch in _declared[module]:
        if patch.target != module and patch.needed:
            _install(patch)


def _install(patch: Patch) -> None:
    *path, attribute = patch.target.partition(":")[2].split(".")
    try:
        owner = functools.reduce(getattr, path, sys.modules[patch.module])
        is_builtin = patch.local and attribute not in vars(owner)
        original = inspect.getattr_static(builtins if is_builtin else owner, attribute)
    except AttributeError:
        patch.state = "target absent"
        return
    if isinstance(owner, type) and attribute not in vars(owner) and inspect.isfunction(original):
        original = _inherited(owner, attribute, original)
    replacement = patch.change(original)
    if isinstance(owner, ModuleType) and not patch.local:
        _rebind(original, replacement)
        _undo_steps.append(lambda: _rebind(replacement, original))
    else:
        inherited = attribute not in vars(owner)
        setattr(owner, attribute, replacement)
        _undo_steps.append(lambda: delattr(owner, attribute) if inherited else setattr(owner, attribute, original))
    patch.state = "applied"


def _inherited(owner: type, name: str, found: Callable[..., Any]) -> Callable[..., Any]:
    """Looked up at each call, as it was before `owner` had a method of that name."""

    @functools.wraps(found)
    def inherited(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(owner, instance), name)(*args, **kwargs)

    return inherited


def _rebind(old: object, new: object) -> None:
    """Reach every name that `from x import y` has bound, `__main__`'s too."""
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith(_NEVER_HOLDERS) and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # plain access would wake a lazy module
            names.update({name: new for name, value in names.items() if value is old})

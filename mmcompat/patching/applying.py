"""Applying and undoing the declared patches."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import inspect
import itertools
import os
import sys
from types import ModuleType
from typing import Any, Callable, Iterator

from mmcompat.patching.declaring import Patch, declared
from mmcompat.patching.imports import ImportWatcher
from mmcompat.versions import OPENMMLAB, installed

# Large packages that never import OpenMMLab. Passing over them keeps the search for bound names quick.
_NEVER_HOLDERS = ("torch.", "numpy.", "scipy.", "sympy.", "matplotlib.", "pandas.", "torchvision.", "triton.")


_unfinished: list[str] = []
_undo_steps: list[Callable[[], None]] = []


_declarers: list[Callable[[], None]] = []


def declare_later(declare: Callable[[], None]) -> None:
    """For declarations that import torch. They are made once OpenMMLab is imported, or the patches are listed."""
    _declarers.append(declare)


def _declare_now() -> None:
    while _declarers and installed("torch"):
        _declarers.pop()()


def patches() -> list[Patch]:
    """Every declared patch, for both lines and every library."""
    _declare_now()
    return sorted((patch for listed in declared.values() for patch in listed), key=lambda patch: patch.name)


def without_target() -> list[Patch]:
    """Those that are needed, and whose target is not in the packages as imported."""

    def is_absent(module: str) -> bool:
        parent = module.rpartition(".")[0]
        if module in sys.modules or module.endswith("*") or not parent:
            return False
        return (
            importlib.util.find_spec(module) is None
            if hasattr(sys.modules.get(parent), "__path__")
            else is_absent(parent)
        )

    return [
        patch for patch in patches() if patch.needed and (patch.state == "target absent" or is_absent(patch.module))
    ]


def is_disabled() -> bool:
    return os.environ.get("MMCOMPAT_DISABLE", "0") not in ("", "0")


def apply() -> None:
    """Patch the targets that are imported, and each of the others when it is. Safe to call twice."""
    if is_disabled() or _watcher in sys.meta_path:
        return
    sys.meta_path.insert(0, _watcher)
    if any(sys.modules.get(name) for name in OPENMMLAB):
        _declare_now()
    _unfinished[:] = [module for module in list(sys.modules) if _patches_of(module) and sys.modules[module]]
    _patch_finished()


def undo() -> None:
    """Put every original back. Objects that were built meanwhile stay as they are."""
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
    while _undo_steps:
        _undo_steps.pop()()
    for patch in itertools.chain(*declared.values()):
        patch.state = "waiting"


@contextlib.contextmanager
def _importing(module: str) -> Iterator[None]:
    if module in OPENMMLAB:
        _declare_now()
    with contextlib.ExitStack() as stack:
        for patch in declared.get(module, ()):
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


_watcher = ImportWatcher(lambda module: bool(_patches_of(module)) or module in OPENMMLAB, _importing)


def _patches_of(module: str) -> list[Patch]:
    return [*declared.get(module, ()), *declared.get(f"{module.partition('.')[0]}.*", ())]


def _patch_module(module: str) -> None:
    for patch in _patches_of(module):
        if patch.target != module and patch.needed:
            _install(patch, module)


def _install(patch: Patch, module: str) -> None:
    *path, attribute = patch.target.partition(":")[2].split(".")
    if patch.module != module and attribute not in vars(sys.modules[module]):
        return
    try:
        owner = functools.reduce(getattr, path, sys.modules[module])
        is_builtin = patch.local and attribute not in vars(owner)
        original = inspect.getattr_static(builtins if is_builtin else owner, attribute)
    except AttributeError:
        patch.state = "target absent"
        return
    if isinstance(owner, type) and attribute not in vars(owner) and inspect.isfunction(original):
        original = _inherited(owner, attribute, original)
    replacement = patch.change(original)
    if isinstance(owner, ModuleType) and not patch.local:
        rebind(original, replacement)
        _undo_steps.append(lambda: rebind(replacement, original))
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


def rebind(old: object, new: object) -> None:
    """Reach every name that `from x import y` has bound, `__main__`'s too."""
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith(_NEVER_HOLDERS) and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # plain access would wake a lazy module
            names.update({name: new for name, value in names.items() if value is old})

"""Running code around the import of a module."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, ContextManager


class ImportWatcher:
    """A `sys.meta_path` finder that executes each watched module inside `around(name)`."""

    def __init__(self, watches: Callable[[str], bool], around: Callable[[str], ContextManager[None]]) -> None:
        self.watches, self.around = watches, around

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self.watches(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _WatchedLoader(spec, self.around)  # type: ignore[assignment]
                return spec
        return None


class _WatchedLoader:
    def __init__(self, spec: ModuleSpec, around: Callable[[str], ContextManager[None]]) -> None:
        self._spec, self._around = spec, around
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        with self._around(self._spec.name):
            self._loader.exec_module(module)

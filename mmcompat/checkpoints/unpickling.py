"""Unpickling a torch file without running code from it."""

from __future__ import annotations

import _compat_pickle
import contextlib
import pickle
import types
from typing import IO, Any, Iterator

import torch
from torch import serialization

from mmcompat.checkpoints import allowed
from mmcompat.versions import satisfied


def load_restricted(file: IO[bytes], map_location: Any) -> Any:
    """Our own unpickler goes past `torch.load`, which ignores it in torch 1.13 and runs TorchScript files."""
    if not serialization._is_zipfile(file):  # before torch 1.6, as most ImageNet weights are
        return serialization._legacy_load(file, map_location, _restricted_pickle(), encoding="utf-8")
    if satisfied("torch>=2.6"):  # before that, weights_only could be escaped (CVE-2025-32434)
        with _only_our_safe_globals():
            try:
                return torch.load(file, map_location=map_location, weights_only=True)
            except pickle.UnpicklingError as error:
                if "Unsupported operand" not in str(error):  # it reads no pickle protocol above 3
                    raise
        file.seek(0)
    with serialization._open_zipfile_reader(file) as archive:
        return serialization._load(archive, map_location, _restricted_pickle(), encoding="utf-8")


@contextlib.contextmanager
def _only_our_safe_globals() -> Iterator[None]:
    """The list is the whole process's, and onedl-mmengine puts `getattr` on it."""
    others = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        serialization.add_safe_globals([(value, name) for name, value in allowed.beside_tensors().items()])
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(others)


def _restricted_pickle() -> types.ModuleType:
    objects = allowed.with_tensors()

    # The unpickler that is written in Python, since only its opcodes can be replaced.
    class Unpickler(pickle._Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
            path = f"{_compat_pickle.IMPORT_MAPPING.get(module, module)}.{name}"
            if path not in objects:
                raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {path}")
            return objects[path]

        def set_state(self: Any) -> None:
            if callable(self.stack[-2]):
                raise pickle.UnpicklingError("it changes a class or a function")
            self.load_build()

        dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: set_state}

    module = types.ModuleType("restricted_pickle")
    vars(module).update(Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load())
    return module

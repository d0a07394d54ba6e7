"""Python objects as bytes for another rank. Reading them calls only what is allowed here."""

from __future__ import annotations

import collections
import dataclasses
import enum
import io
import pickle
import re
import sys
from typing import Any, Callable, Container

import numpy as np
import torch

from mmcompat.errors import UserError

Name = tuple  # of a module, and of an object in it
_DATA_STRUCTURES = re.compile(r"mm\w+\.(structures|core\.(mask|data_structures))\b")


def _tensor(dtype: str, shape: tuple[int, ...], content: bytes) -> torch.Tensor:
    kind = vars(torch)[dtype]
    return (torch.frombuffer(bytearray(content), dtype=kind) if content else torch.empty(0, dtype=kind)).view(shape)


_NUMPY = (np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0])
_PLAIN = (set, frozenset, list, dict, int, float, complex, range, slice, bytearray, torch.Size, _tensor, *_NUMPY)
_COLLECTIONS = (collections.OrderedDict, collections.defaultdict, collections.Counter, collections.deque)
_ALLOWED = {each.__name__: each for each in (*_PLAIN, *_COLLECTIONS)}  # type: ignore[union-attr]
_HOMES = re.compile(rf"(builtins|collections|torch|numpy(\._?core\.multiarray)?|{__name__})$")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        # torch's own way hides a second, unrestricted pickle inside the first.
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().flatten())
        content = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        return _tensor, (str(value.dtype).rpartition(".")[2], tuple(value.shape), content)


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, allows: Callable[[Name], bool]) -> None:
        super().__init__(io.BytesIO(content))
        self._allows = allows

    def find_class(self, module: str, name: str) -> Any:
        if _HOMES.match(module) and name in _ALLOWED:
            return _ALLOWED[name]
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(found, type) and found.__module__ == module:
            is_record = dataclasses.is_dataclass(found) or issubclass(found, (tuple, enum.Enum))
            if (is_record and module.startswith("mmcompat.")) or _DATA_STRUCTURES.match(module):
                return found
        if self._allows((module, name)):
            return super().find_class(module, name)
        raise UserError(f"Another rank sent a {module}.{name}, which is not plain data, so it was not read.")


def encode(value: Any) -> bytes:
    content = io.BytesIO()
    _Pickler(content, 4).dump(value)
    return content.getvalue()


def decode(content: bytes, also: Container[Name] = ()) -> Any:
    return _Unpickler(content, also.__contains__).load()


def names_in(own: bytes) -> set[Name]:
    """What a message of this process's own needs. Its peers' messages of that kind may use the same."""
    names: set[Name] = set()
    _Unpickler(own, lambda name: not names.add(name)).load()  # type: ignore[func-returns-value]
    return names

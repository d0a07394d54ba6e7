"""Reading a checkpoint without running code from it."""

from __future__ import annotations

import _compat_pickle
import contextlib
import os
import pickle
import re
import tarfile
import types
import urllib.parse
import zipfile
from typing import IO, Any

import torch

from mmcompat import settings
from mmcompat.checkpoints import allowed
from mmcompat.errors import UserError
from mmcompat.versions import satisfied


class Damaged(UserError):
    pass


def is_trusted(name: str) -> bool:
    def place(path: str) -> str:
        return path if "://" in path else os.path.realpath(os.path.expanduser(path))

    return place(name) in map(place, settings.current().trusted_checkpoints)


def load(source: str | os.PathLike[str] | IO[bytes], map_location: Any = None, name: str | None = None) -> Any:
    """A torch or safetensors file. `name` is what the user called it."""
    name = name or (os.fspath(source) if isinstance(source, (str, os.PathLike)) else "The checkpoint")
    try:
        with open(source, "rb") if isinstance(source, (str, os.PathLike)) else contextlib.nullcontext(source) as file:
            header = file.read(9)
            file.seek(0)
            if header[4:] == b"\0\0\0\0{":  # a length of eight bytes, then JSON
                import safetensors.torch

                return safetensors.torch.load(file.read())
        if is_trusted(name):
            return torch.load(source, map_location=map_location, **_full_pickle())
        return _load_restricted(source, map_location)
    except Exception as error:
        refused = re.search(r"(?:global: |unsupported )GLOBAL (\S+)", str(error))
        if refused:
            raise UserError(
                f"{name} holds the Python object {refused.group(1)}, and loading it could run code. "
                f"If you trust this file, set mmcompat_cfg = dict(trusted_checkpoints=[{name!r}])."
            ) from error
        cause = str(error).strip().partition("\n")[0][:150] if not isinstance(error, pickle.PickleError) else "bad data"
        raise Damaged(
            f"{name} cannot be read ({cause or type(error).__name__}). It is cut short, damaged or not a checkpoint: "
            "copy or download it again."
        ) from error


def load_url(url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True) -> Any:
    """As `torch.hub.load_state_dict_from_url`, with the same cache, but restricted."""
    folder = model_dir or os.path.join(torch.hub.get_dir(), "checkpoints")
    path = os.path.join(folder, os.path.basename(urllib.parse.urlparse(url).path))
    if not os.path.exists(path):
        try:
            os.makedirs(folder, exist_ok=True)
            torch.hub.download_url_to_file(url, path, progress=progress)
        except OSError as error:
            raise UserError(
                f"Cannot download {url} ({error}). Fetch it on a machine with a connection and put it at {path}, "
                "or name a local file in the config."
            ) from error
    return load(path, map_location, url if is_trusted(url) else path)


def _full_pickle() -> dict[str, Any]:
    return dict(weights_only=False) if satisfied("torch>=1.13") else {}


def _load_restricted(source: Any, map_location: Any) -> Any:
    # Before 2.6, weights_only could be escaped (CVE-2025-32434). It reads neither early torchvision's tar files
    # nor pickle protocols above 3.
    if satisfied("torch>=2.6") and not _is_tar(source):
        known = torch.serialization.get_safe_globals()
        extra = [(value, name) for name, value in allowed.beside_tensors().items() if (value, name) not in known]
        with torch.serialization.safe_globals(extra):  # type: ignore[arg-type]
            try:
                return torch.load(source, map_location=map_location, weights_only=True)
            except pickle.UnpicklingError as error:
                if "Unsupported operand" not in str(error):
                    raise
    if _is_torchscript(source):  # torch.load would hand it to torch.jit.load, past any unpickler
        raise pickle.UnpicklingError("Unsupported global: GLOBAL torch.jit.ScriptModule")
    return torch.load(source, map_location=map_location, pickle_module=_restricted_pickle(), **_full_pickle())


def _is_tar(source: Any) -> bool:
    if not isinstance(source, (str, os.PathLike)):
        return False
    try:
        with tarfile.open(source, "r:") as archive:
            return archive.next() is not None
    except tarfile.TarError:
        return False


def _is_torchscript(source: Any) -> bool:
    found = False
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            found = any(name.endswith("constants.pkl") for name in archive.namelist())
    if hasattr(source, "seek"):
        source.seek(0)
    return found


def _restricted_pickle() -> types.ModuleType:
    objects = allowed.with_tensors()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
            path = f"{_compat_pickle.IMPORT_MAPPING.get(module, module)}.{name}"
            if path not in objects:
                raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {path}")
            return objects[path]

    module = types.ModuleType("restricted_pickle")
    vars(module).update(Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load())
    return module

"""Reading a checkpoint without running code from it."""

from __future__ import annotations

import _compat_pickle
import os
import pickle
import re
import tarfile
import types
import urllib.parse
import zipfile
from typing import IO, Any

import torch

from mmcompat.checkpoints import allowed
from mmcompat.errors import UserError
from mmcompat.versions import satisfied


def load(source: str | os.PathLike[str] | IO[bytes], map_location: Any = None) -> Any:
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "The checkpoint"
    try:
        return _load_restricted(source, map_location)
    except Exception as error:
        refused = re.search(r"(?:global: |unsupported )GLOBAL (\S+)", str(error))
        if refused:
            raise UserError(
                f"{name} holds the Python object {refused.group(1)}, and loading it could run code. "
                "Expected tensors and plain data only."
            ) from error
        cause = str(error).strip().partition("\n")[0][:150] if not isinstance(error, pickle.PickleError) else "bad data"
        raise UserError(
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
    return load(path, map_location)


def _load_restricted(source: Any, map_location: Any) -> Any:
    # Before 2.6, weights_only could be escaped (CVE-2025-32434). It never reads the tar files of early torchvision.
    if satisfied("torch>=2.6") and not _is_tar(source):
        known = torch.serialization.get_safe_globals()
        extra = [(value, name) for name, value in allowed.beside_tensors().items() if (value, name) not in known]
        with torch.serialization.safe_globals(extra):  # type: ignore[arg-type]
            return torch.load(source, map_location=map_location, weights_only=True)
    if _is_torchscript(source):  # torch.load would hand it to torch.jit.load, past any unpickler
        raise pickle.UnpicklingError("Unsupported global: GLOBAL torch.jit.ScriptModule")
    options: dict[str, Any] = dict(weights_only=False) if satisfied("torch>=1.13") else {}
    return torch.load(source, map_location=map_location, pickle_module=_restricted_pickle(), **options)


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

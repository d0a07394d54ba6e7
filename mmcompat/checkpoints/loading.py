"""Reading a checkpoint from a file or a URL, and saying why one cannot be read."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import urllib.parse
from typing import IO, Any

import torch

from mmcompat import settings
from mmcompat.checkpoints.unpickling import load_restricted
from mmcompat.errors import UserError, is_out_of_memory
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
    map_location = map_location or _where_it_was_saved_if_here
    try:
        with open(source, "rb") if isinstance(source, (str, os.PathLike)) else contextlib.nullcontext(source) as file:
            header = file.read(9)
            file.seek(0)
            if header[4:] == b"\0\0\0\0{":  # a length of eight bytes, then JSON
                import safetensors.torch

                return safetensors.torch.load(file.read())
            if is_trusted(name):
                return torch.load(file, map_location=map_location, **_full_pickle())
            return load_restricted(file, map_location)
    except Exception as error:
        if is_out_of_memory(error):
            raise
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


def _where_it_was_saved_if_here(storage: Any, location: str) -> Any:
    """None leaves the choice to torch. The storage itself is on the CPU."""
    kind, _, number = location.partition(":")
    return None if kind == "cuda" and int(number or 0) < torch.cuda.device_count() else storage


def _full_pickle() -> dict[str, Any]:
    return dict(weights_only=False) if satisfied("torch>=1.13") else {}

"""Writing a checkpoint so that it is whole or absent."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np
import torch

from mmcompat.errors import UserError
from mmcompat.files import PARTIAL, replacing

_ABANDONED_AFTER = 3600


@contextlib.contextmanager
def atomically(filename: str, is_on_disk: bool = True) -> Iterator[str]:
    """Gives the name to write to. Object stores replace a file whole by themselves."""
    if "://" in str(filename) or not is_on_disk:
        yield filename
        return
    path = Path(filename).expanduser()
    try:
        for left in path.parent.glob(f".*{PARTIAL}"):  # by a job that was killed as it saved
            if left.name.startswith(f".{path.name}.") or left.lstat().st_mtime < time.time() - _ABANDONED_AFTER:
                left.unlink()
        with replacing(path) as partial:
            yield str(partial)
    except OSError as error:
        raise UserError(
            f"Cannot save {path}: {error.strerror}. Earlier checkpoints are intact. Make room, or choose another "
            "work_dir, and resume."
        ) from error


def require_finite(model: torch.nn.Module, state: Mapping[str, Any] | None, filename: str) -> None:
    """A gradient that was not finite has spoilt the weights. Saving them would push out a good checkpoint.

    Only what training changes counts: a mask or an observer's bound may be infinite by design.
    """
    learnt: dict[str, torch.Tensor] = {key: tensor for key, tensor in model.named_parameters() if tensor.requires_grad}
    learnt.update(
        {key: tensor for key, tensor in model.named_buffers() if key.endswith(("running_mean", "running_var"))}
    )
    for key, tensor in learnt.items():
        if not all(each.isfinite().all() for each in (tensor, (state or {}).get(key, tensor))):
            raise UserError(
                f"{filename} was not saved, because {key} is not finite. Lower the learning rate, and resume."
            )


def plain_data(node: Any) -> Any:
    """Without numpy's scalars and configs' own dict types, so that `weights_only` loads it anywhere."""
    if isinstance(node, np.generic):
        return node.item()
    if isinstance(node, dict) and type(node).__name__ != "Counter":
        return {plain_data(key): plain_data(value) for key, value in node.items()}
    return type(node)(map(plain_data, node)) if type(node) in (list, tuple) else node


def file_identity(path: str) -> int | None:
    """Tells a file from a new one of the same name."""
    return os.stat(path).st_ino if os.path.exists(path) else None

"""What a checkpoint may hold besides tensors. Nothing here runs code that the file chooses."""

from __future__ import annotations

import codecs
import collections
import pickle
from typing import Any

import numpy as np
import torch


class SavedHistory:
    """The numbers of an mmengine `HistoryBuffer`, without the functions that it pickles beside them."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.values, self.counts, self.max_length = state["_log_history"], state["_count_history"], state["max_length"]


def _dropped_statistic(owner: object, name: str) -> None:
    """Answers for `getattr`, through which pickle names `HistoryBuffer.mean`. It looks nothing up."""
    if owner is not SavedHistory:
        raise pickle.UnpicklingError("Unsupported global: GLOBAL builtins.getattr")


def beside_tensors() -> dict[str, Any]:
    """By the name that a pickle uses."""
    allowed = {
        "builtins.getattr": _dropped_statistic,
        "builtins.bytes": bytes,
        "builtins.range": range,
        "mmengine.logging.history_buffer.HistoryBuffer": SavedHistory,
        "mmengine.config.config.ConfigDict": collections.OrderedDict,
        "mmcv.utils.config.ConfigDict": collections.OrderedDict,
        "numpy.ndarray": np.ndarray,
        "numpy.dtype": np.dtype,
    }
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # numpy 1 and 2
        allowed[f"{module}._reconstruct"] = np.empty(0).__reduce__()[0]
        allowed[f"{module}.scalar"] = np.float64().__reduce__()[0]
    for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?SU":
        allowed[f"numpy.dtypes.{code}"] = type(np.dtype(code))
    return allowed


def with_tensors() -> dict[str, Any]:
    """The whole list, for our own unpickler. torch's has the rest built in."""
    allowed = beside_tensors()
    allowed.update({f"builtins.{kind.__name__}": kind for kind in (set, bytearray, complex)})
    allowed.update({f"collections.{kind.__name__}": kind for kind in (collections.OrderedDict, collections.Counter)})
    allowed["_codecs.encode"] = codecs.encode
    for name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter"):
        allowed[f"torch._utils.{name}"] = getattr(torch._utils, name)
    allowed["torch.nn.parameter.Parameter"] = torch.nn.Parameter
    for name, value in vars(torch).items():
        is_holder = isinstance(value, type) and name.endswith(("Storage", "Tensor"))
        if is_holder or isinstance(value, torch.dtype) or name in ("Size", "device"):
            allowed[f"torch.{name}"] = value
            if is_holder:
                allowed[f"torch.cuda.{name}"] = value
    return allowed

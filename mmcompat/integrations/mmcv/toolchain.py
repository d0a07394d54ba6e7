"""Uses of what newer numpy and yapf have removed or changed, and dumping configs."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_PLAIN_NUMBERS = "numpy 2 prints `np.float32(0.5)`, which makes the dumped config unreadable."


@wraps("numpy-in-configs", "mmcv.utils.config:Config.pretty_text", [*MMCV_1, "numpy>=2"], _PLAIN_NUMBERS)
@wraps("numpy-in-configs", "mmengine.config.config:Config.pretty_text", [*MMCV_2, "numpy>=2"], _PLAIN_NUMBERS)
def print_plain_numbers(original: Original, config: Any) -> str:
    with np.printoptions(legacy="1.25"):
        return original(config)


class _Escaped(str):
    """Formats as the inside of a quoted string."""

    def __format__(self, specification: str) -> str:
        return repr(f'"{str.__str__(self)}')[2:-1]


def _escaped(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _escaped(value) for key, value in node.items()}
    if type(node) in (list, tuple):
        return type(node)(map(_escaped, node))
    return _Escaped(node) if isinstance(node, str) else node


@wraps(
    "quotes-in-configs",
    "mmcv.utils.config:Config.pretty_text",
    MMCV_1,
    "A path with a quote or a backslash no longer breaks the dumped config.",
)
def dump_strings_as_text(original: Original, config: Any) -> str:
    content = _escaped(config._cfg_dict.to_dict())
    return str(original(types.SimpleNamespace(_cfg_dict=types.SimpleNamespace(to_dict=lambda: content))))


@wraps(
    "yapf-verify",
    "mmcv.utils.config:FormatCode",
    ["mmcv<1.7.2", "yapf>=0.40.2"],
    "mmcv passes `verify`, which yapf removed.",
    local=True,
)
def format_without_verify(original: Original, *args: Any, verify: bool = False, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


class _Turn(float):
    """Of the hue's circle. Its product with 255 goes round as a byte does."""

    def __mul__(self, steps: float) -> int:
        return int(float(self) * steps) % 256


@wraps(
    "negative-hue",
    "mmcv.image.photometric:adjust_hue",
    ["numpy>=2"],
    "A hue is turned either way. mmcv makes a byte of a negative number, which numpy now refuses.",
)
def turn_either_way(original: Original, img: Any, hue_factor: float, *args: Any, **kwargs: Any) -> Any:
    return original(img, _Turn(hue_factor), *args, **kwargs)


@replaces(
    "quiet-git",
    "mmcv.utils.version_utils:subprocess",
    MMCV_1,
    "Outside a repository, git's `fatal: not a git repository` does not reach the terminal.",
    local=True,
)
def hide_gits_errors(subprocess: Any) -> Overlay:
    return Overlay(subprocess, Popen=functools.partial(subprocess.Popen, stderr=subprocess.DEVNULL))

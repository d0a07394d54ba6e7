"""mmcv 1.x with newer tools."""

from __future__ import annotations

import re
import sys
import types
from pathlib import Path
from typing import Any, Iterator

from mmcompat.patching import around_import, wraps
from mmcompat.stacks import LINE_2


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
    LINE_2,
    "A path with a quote or a backslash no longer breaks the dumped config.",
)
def dump_strings_as_text(original: Any, config: Any) -> str:
    content = _escaped(config._cfg_dict.to_dict())
    return str(original(types.SimpleNamespace(_cfg_dict=types.SimpleNamespace(to_dict=lambda: content))))


@wraps(
    "yapf-verify",
    "mmcv.utils.config:FormatCode",
    ["mmcv<1.7.2", "yapf>=0.40.2"],
    "mmcv passes `verify`, which yapf removed.",
    local=True,
)
def format_without_verify(original: Any, *args: Any, verify: bool = False, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


@around_import(
    "local-rank",
    "mmdet.apis",
    [*LINE_2, "torch>=2"],
    "`dist_train.sh` works, whose launcher now writes `--local-rank`.",
)
def accept_new_flag() -> Iterator[None]:
    """Before the tool parses its arguments, unless it knows the new spelling."""
    script = Path(sys.argv[0] if sys.argv else "")
    if (
        any(word.startswith("--local-rank") for word in sys.argv)
        and script.is_file()
        and b"--local-rank" not in script.read_bytes()
    ):
        sys.argv[:] = [re.sub("^--local-rank", "--local_rank", word) for word in sys.argv]
    yield

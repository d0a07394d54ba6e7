"""A config's text, holding only what differs from its base."""

from __future__ import annotations

import keyword
import os
from pathlib import Path
from typing import Any, Mapping

_WIDTH = 110
HERE = '_here = r"""{{ fileDirname }}"""  # the folder of this file\n'


class Code(str):
    """Written as it is."""


def from_here(node: Any, here: Path, project: Path) -> Any:
    """With each path in `project` as one from the config's own folder, `here`, which HERE names."""
    if isinstance(node, dict):
        return {key: from_here(child, here, project) for key, child in node.items()}
    if isinstance(node, (list, tuple)):
        return type(node)(from_here(child, here, project) for child in node)
    if not (isinstance(node, str) and project in (Path(node), *Path(node).parents)):
        return node
    return Code(f"_here + {source('/' + os.path.relpath(node, here) + '/' * node.endswith('/'))}")


def differences(base: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that upstream's merge turns `base` into `wanted` with. Top-level keys cannot be removed."""
    changed = {}
    for key, value in wanted.items():
        old = base.get(key)
        if key in base and old == value:
            continue
        if isinstance(value, dict) and isinstance(old, dict):
            value = {"_delete_": True, **value} if old.keys() - value.keys() else differences(old, value)
        elif isinstance(value, dict) and key in base:
            value = {"_delete_": True, **value}
        changed[key] = value
    return changed


def assignments(settings: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {source(value, 0, len(key) + 3)}\n" for key, value in settings.items())


def source(value: Any, indent: int = 0, column: int = 0) -> str:
    """Python source for a value, on one line where it fits."""
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        # Upstream substitutes {{ ... }} in a config's text before Python sees it.
        return repr(value).replace("{{", r"\x7b\x7b")
    if isinstance(value, dict):
        if all(isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key) for key in value):
            opening, closing, items = "dict(", ")", [(f"{key}=", item) for key, item in value.items()]
        else:
            opening, closing, items = "{", "}", [(f"{source(key)}: ", item) for key, item in value.items()]
    elif isinstance(value, (list, tuple)):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [("", item) for item in value]
    else:
        return f"float('{value}')" if isinstance(value, float) and value - value != 0 else repr(value)
    parts = [label + source(item, indent + 4, indent + 4 + len(label)) for label, item in items]
    line = opening + ", ".join(parts) + ("," if opening == "(" and len(parts) == 1 else "") + closing
    if "\n" not in line and column + len(line) <= _WIDTH:
        return line
    return opening + "".join(f"\n{' ' * (indent + 4)}{part}," for part in parts) + f"\n{' ' * indent}{closing}"

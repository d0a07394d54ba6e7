"""Settings that have no effect."""

from __future__ import annotations

import ast
import difflib
import re
import sys
from pathlib import Path
from typing import Any, Iterator, Sequence

import torch

from mmcompat import cache
from mmcompat.findings import Entry
from mmcompat.interfaces import Config, ConfigDialect, ConfigDict
from mmcompat.recipes.dialects import line2, line3
from mmcompat.recipes.editing import dicts_by_key, plain
from mmcompat.text import did_you_mean

# Their keys are data, or go to other packages.
_NOT_OPENMMLABS = re.compile(r"custom_keys|keymap|kwargs|transforms\[|bbox_params|mmcompat_cfg|meta|_args")
_LOADER_KEYS = re.compile(r"(train|val|test)(_dataloader)?|(samples|workers|imgs)_per_gpu|persistent_workers")


def unused_settings(config: Config, dialect: ConfigDialect) -> Iterator[Entry]:
    whole, known = plain(config._cfg_dict), dialect.known_keys()
    used = {key: value for key, value in whole.items() if key in known}
    yield from _variables(whole, used, known, _never_read_in(config.filename))
    words = _words_in_code()
    for place, node in dicts_by_key(used):
        for key in (
            node
            if place not in ("", "default_hooks")
            and not _NOT_OPENMMLABS.search(place)
            and _is_in(words, node.get("type"))
            else ()
        ):
            if isinstance(key, str) and key.isidentifier() and key not in words:
                yield Entry(
                    "setting-unused",
                    f"{place}.{key}",
                    f"no code knows that name.{did_you_mean(key, [*node.keys() - {key}] or words)}",
                )
            elif place == "data" and not _LOADER_KEYS.fullmatch(key):
                yield Entry("setting-unused", f"data.{key}", "it belongs to each split's dataset")
            elif place == "model.test_cfg" and "rcnn" in node and not isinstance(node[key], (dict, type(None))):
                yield Entry("setting-unused", f"{place}.{key}", "this model reads it under `rcnn`")


def _variables(whole: ConfigDict, used: ConfigDict, known: Sequence[str], never_read: set[str]) -> Iterator[Entry]:
    """A config may define any variable, and its bases leave many behind. What counts is what the user's file sets."""
    values = [value for _, node in dicts_by_key(used) for value in node.values()]
    of_other_line = {*line2.known_keys(), *line3.known_keys()} - set(known)
    for key in sorted(never_read & whole.keys() - used.keys()):
        if whole[key] in (None, "") or any(_holds(value, whole[key]) for value in values):
            continue
        if key.endswith("pipeline"):
            yield Entry("pipeline-unused", key, "no dataset has it")
        elif key in of_other_line:
            yield Entry("setting-unused", key, "it belongs to another major version of mmdet")
        elif near := difflib.get_close_matches(key, known, 1, 0.85):
            yield Entry("setting-unused", key, f"did you mean {near[0]!r}?")
        elif "_base_" in never_read:  # a flat config, as the tools dump it, keeps its bases' variables
            yield Entry(
                "setting-unused", key, "it is a variable that nothing reads; a base has used its own value already"
            )


def _holds(value: Any, variable: Any) -> bool:
    if isinstance(value, str) and isinstance(variable, str):
        return variable in value
    return type(value) is type(variable) and repr(value) == repr(variable)


def _never_read_in(filename: str | None) -> set[str]:
    try:
        names = [node for node in ast.walk(ast.parse(Path(filename or "").read_bytes())) if isinstance(node, ast.Name)]
    except (OSError, SyntaxError, ValueError):  # not a Python file
        return set()
    return {name.id for name in names} - ({name.id for name in names if isinstance(name.ctx, ast.Load)} - {"_base_"})


def _words_in_code() -> set[str]:
    packages = [module for name, module in list(sys.modules.items()) if re.fullmatch(r"mm\w+", name)]
    folders = [Path(folder) for package in packages for folder in getattr(package, "__path__", ())]
    folders += [Path(torch.__file__).parent / part for part in ("nn/modules", "nn/utils", "optim", "utils/data")]
    files = [
        file for folder in folders for file in folder.rglob("*.py") if "configs" not in file.relative_to(folder).parts
    ]
    text = b" ".join(file.read_bytes() for file in {*files, *map(Path, cache.own_code())} if file.suffix == ".py")
    return set(text.translate(_ONLY_NAMES).decode().split())


def _is_in(words: set[str], kind: object) -> bool:
    """Whether the type's own code was read."""
    return kind is None or str(kind).rpartition(".")[2] in words


_ONLY_NAMES = bytes(code if re.fullmatch(rb"\w", bytes([code])) else ord(" ") for code in range(256))

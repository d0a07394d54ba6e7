"""Whether all ranks are running the same job."""

from __future__ import annotations

import logging
from typing import Any, Mapping

from mmcompat.distributed import group
from mmcompat.errors import UserError
from mmcompat.log import say
from mmcompat.text import first_few
from mmcompat.versions import OPENMMLAB, installed

_PACKAGES = ("mmcompat", "torch", "numpy", *OPENMMLAB)


def flattened(node: Any, path: str) -> dict[str, str]:
    if isinstance(node, Mapping):
        return {key: text for name, child in node.items() for key, text in flattened(child, f"{path}.{name}").items()}
    if isinstance(node, (list, tuple)) and any(isinstance(child, Mapping) for child in node):
        return {key: text for i, child in enumerate(node) for key, text in flattened(child, f"{path}[{i}]").items()}
    text = repr(list(node) if isinstance(node, tuple) else node)
    return {path: text.partition(" at 0x")[0]}


def require_same(facts: Mapping[str, str]) -> None:
    """Collective."""
    differences = _differences(facts)
    if differences:
        listed = "".join(f"\n  {line}" for line in differences[:8])
        raise UserError(
            f"The ranks are not running the same job:{listed}\nGive every node the same config and annotations."
        )


def warn_of_other_versions() -> None:
    """Collective."""
    differences = _differences({name: str(installed(name)) for name in _PACKAGES})
    if differences:
        say(f"the ranks have different versions: {first_few(differences)}", logging.WARNING)


def _differences(facts: Mapping[str, str]) -> list[str]:
    first, lines = group.from_rank(0, dict(facts)), {}
    for key in {**first, **facts}:
        theirs, ours = first.get(key, "absent"), facts.get(key, "absent")
        if ours != theirs:
            lines[key] = f"{key} is {theirs[:100]} on rank 0 and {ours[:100]} on rank {group.rank()}"
    return list(group.merged(lines, lambda lower, higher: {**lower, **higher, **lower}).values())

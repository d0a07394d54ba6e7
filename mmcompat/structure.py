"""Looking into upstream's objects by their shape, which takes no import of their classes."""

from __future__ import annotations

from typing import Any, Iterator

_MODEL_WRAPPERS = ("DataParallel", "DistributedDataParallel", "BaseTTAModel")


def leaves(dataset: Any) -> list[Any]:
    """The datasets inside Concat, Repeat, ClassBalanced, MultiImageMix and any wrapper that is built like them."""
    return [leaf for child in children(dataset) for leaf in leaves(child)] or [dataset]


def children(dataset: Any) -> list[Any]:
    own = getattr(dataset, "__dict__", {})
    inner = own.get("datasets") or [own.get("dataset")]
    return list(inner) if isinstance(inner, (list, tuple)) and all(map(_is_dataset, inner)) else []


def _is_dataset(value: object) -> bool:
    return hasattr(value, "__getitem__") and hasattr(value, "__dict__") and not isinstance(value, dict)


def steps(node: Any) -> Iterator[Any]:
    """A pipeline's transforms in order, with those inside choices and test-time augmentation."""
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from steps(child)
    elif hasattr(node, "transforms"):
        yield from steps(node.transforms)
    elif node is not None:
        yield node


def is_a(instance: object, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(instance).__mro__)


def unwrapped(model: Any) -> Any:
    return unwrapped(model.module) if is_a(model, *_MODEL_WRAPPERS) else model

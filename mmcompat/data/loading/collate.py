"""mmcv's collate, tolerant of samples that differ in height or width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Iterator

import numpy as np
import torch
from torch.utils.data.dataloader import default_collate

from mmcompat import settings
from mmcompat.data.loading.padding import CannotStack, kind_of, pad_and_stack, spatial_axes
from mmcompat.errors import UserError

_PADDED = ("image", "mask", "map")


def collate(batch: Sequence[Any], samples_per_gpu: int = 1) -> Any:
    """Join samples into a batch. Where mmcv's `collate` is right, the result is exactly the same.

    Stacked DataContainers, and tensors or arrays under an image, mask or map key, are padded at the bottom and
    right. Channel axes, boxes and labels never are.
    """
    if not isinstance(batch, Sequence):
        raise TypeError(f"a batch is a sequence of samples, not a {type(batch).__name__}")
    return _Collation(batch, samples_per_gpu).join(batch, "", None)


class _Collation:
    def __init__(self, batch: Sequence[Any], samples_per_gpu: int) -> None:
        self.batch, self.samples_per_gpu = batch, samples_per_gpu

    def join(self, values: Sequence[Any], key: str, kind: str | None) -> Any:
        first = values[0]
        if len({_form(value) for value in values}) > 1:
            raise self._error(key, values, "they are of different types")
        if _is_container(first):
            return self._join_containers(values, key, kind)
        if isinstance(first, Mapping):
            absent = [name for value in values for name in first if name not in value]
            if absent:
                raise self._error(key, values, f"not all have the key {absent[0]!r}")
            return {
                name: self.join([value[name] for value in values], f"{key}.{name}".lstrip("."), kind_of(name) or kind)
                for name in first
            }
        if isinstance(first, Sequence) and not isinstance(first, (str, bytes)):
            if len(set(map(len, values))) > 1:
                raise self._error(key, values, "their lengths differ")
            return [self.join(column, f"{key}[{index}]", kind) for index, column in enumerate(zip(*values))]
        if not isinstance(first, (torch.Tensor, np.ndarray)) or len({(v.shape, v.dtype) for v in values}) == 1:
            return default_collate(list(values))
        tensors = [v if isinstance(v, torch.Tensor) else torch.as_tensor(v.copy()) for v in values]
        return self._stack(tensors, key, kind, None, [0] * len(values), may_pad=kind in _PADDED)

    def _join_containers(self, values: Sequence[Any], key: str, kind: str | None) -> Any:
        first, size = values[0], self.samples_per_gpu
        chunks: list[Any] = []
        for start in range(0, len(values), size):
            chunk = values[start : start + size]
            contents = [value.data for value in chunk]
            if first.stack and not first.cpu_only:
                tensors = list(map(torch.as_tensor, contents))
                chunks.append(self._stack(tensors, key, kind, first.pad_dims, [v.padding_value for v in chunk], True))
            else:
                chunks.append(contents)
        return type(first)(chunks, first.stack, first.padding_value, cpu_only=first.cpu_only)

    def _stack(
        self, tensors: list[Any], key: str, kind: str | None, pad_dims: int | None, fill: list[Any], may_pad: bool
    ) -> Any:
        if len({(tensor.shape, tensor.dtype) for tensor in tensors}) == 1:
            return default_collate(tensors)  # straight into shared memory, in a worker
        if len({tensor.dim() for tensor in tensors}) > 1:
            raise self._error(key, tensors, "they have different numbers of axes")
        if kind == "map":
            ignored = settings.current().ignore_index
            fill = [(value or 255) if ignored is None else ignored for value in fill]
        choices = [spatial_axes(tensors, kind) if may_pad else ()]
        # What the container asks for stands, unless that would invent channels, or boxes and labels of zeros.
        if pad_dims and pad_dims < tensors[0].dim() and kind not in ("image", "map") and (kind != "list" or fill[0]):
            choices.append(tuple(range(-pad_dims, 0)))
        for axes in choices:
            try:
                return pad_and_stack(tensors, axes, fill)
            except CannotStack:
                continue
        if choices[0]:
            raise self._error(key, tensors, "they differ in more than height and width")
        raise self._error(
            key,
            tensors,
            "only images, masks and maps are padded. Wrap it in a DataContainer with stack=False, "
            "or add the key to mmcompat_cfg's pad_keys",
        )

    def _error(self, key: str, values: Sequence[Any], why: str) -> UserError:
        found = ", ".join(_describe(value) for value in values)
        files = ", ".join(next(files_in(sample), f"sample {index}") for index, sample in enumerate(self.batch))
        return UserError(f"Cannot stack {key or 'the samples'!r} into a batch: {why}.\n  Found: {found}\n  In: {files}")


def _is_container(value: Any) -> bool:
    """mmcv's DataContainer, known by its shape so that this works without mmcv."""
    return hasattr(value, "pad_dims") and hasattr(value, "cpu_only")


def _form(value: Any) -> tuple[bool, ...]:
    kinds = (Mapping, (list, tuple), (torch.Tensor, np.ndarray), type(None))
    return (_is_container(value), *(isinstance(value, kind) for kind in kinds))


def _describe(value: Any) -> str:
    if hasattr(value, "shape"):
        return str(tuple(value.shape))
    return f"{type(value).__name__} of {len(value)}" if isinstance(value, (Mapping, Sequence)) else type(value).__name__


def files_in(node: Any) -> Iterator[str]:
    """The image files that a sample or a batch of either line names."""
    node = node.data if _is_container(node) else getattr(node, "metainfo", node)
    if isinstance(node, Mapping):
        names = [node[key] for key in ("filename", "file_name", "img_path") if isinstance(node.get(key), str)]
        yield from names[:1]
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from files_in(child)

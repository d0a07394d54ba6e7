"""Stacking samples of unequal height or width."""

from __future__ import annotations

import re
from typing import Any, Sequence

import torch
from torch import Tensor

from mmcompat import settings
from mmcompat.errors import UserError

IMAGE_KEYS = ("img", "imgs", "image", "images", "inputs", "ref_img")
MASK_KEYS = ("gt_masks", "masks", "mask")
MAP_KEYS = ("gt_semantic_seg", "gt_seg_map", "gt_sem_seg", "sem_seg", "seg_map")
_LISTS = re.compile("box|label|proposal|keypoint|score")
_MOST_CHANNELS = 4


class CannotStack(Exception):
    pass


def kind_of(key: object) -> str | None:
    """'image', 'mask' or 'map', which are padded; 'list', which never is; or None."""
    added = settings.current().pad_keys.get(key)
    for kind, keys in (("image", IMAGE_KEYS), ("mask", MASK_KEYS), ("map", MAP_KEYS)):
        if added == kind or (added is None and key in keys):
            return kind
    return "list" if _LISTS.search(str(key)) else None


def spatial_axes(tensors: Sequence[Tensor], kind: str | None) -> tuple[int, ...]:
    """The last two axes, or the two before a last one that holds channels."""
    shapes = [tensor.shape for tensor in tensors]
    if len(shapes[0]) < 2 or kind == "list":
        return ()
    if kind is None and len(shapes[0]) == 2 and {shape[1] for shape in shapes} in ({4}, {5}):
        return ()  # boxes under a name of the user's
    channels_last = (
        kind != "mask"
        and len(shapes[0]) >= 3
        and all(shape[-1] <= _MOST_CHANNELS for shape in shapes)
        and any(shape[-3] > _MOST_CHANNELS for shape in shapes)
    )
    return (-3, -2) if channels_last else (-2, -1)


def pad_and_stack(tensors: Sequence[Tensor], axes: Sequence[int], fill: Sequence[float]) -> Tensor:
    """Pads at the end of `axes` only. The type widens where it cannot hold another sample's or a fill."""
    largest = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors))]
    padded = {axis % len(largest) for axis in axes}
    if any(tensor.shape[axis] != size for tensor in tensors for axis, size in enumerate(largest) if axis not in padded):
        raise CannotStack
    dtype = tensors[0].dtype
    for tensor, value in zip(tensors, fill):
        dtype = dtype if tensor.dtype == dtype else torch.promote_types(dtype, tensor.dtype)
        if list(tensor.shape) != largest and not holds(dtype, value):
            dtype = torch.int64
    batch = tensors[0].new_empty((len(tensors), *largest), dtype=dtype)
    for slot, tensor, value in zip(batch, tensors, fill):
        if tensor.shape != slot.shape:
            slot.fill_(value)
        slot[tuple(map(slice, tensor.shape))] = tensor
    return batch


def holds(dtype: torch.dtype, value: float) -> bool:
    if dtype == torch.bool:
        return value in (0, 1)
    return dtype.is_floating_point or torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max


def require_stackable(data: Any, channels: int | None = None) -> None:
    images = data.get("inputs") if isinstance(data, dict) else None
    if not isinstance(images, (list, tuple)) or not all(hasattr(image, "dim") for image in images):
        return
    leading = {tuple(image.shape[:-2]) for image in images}
    if len(leading) > 1 or (channels is not None and leading != {(channels,)}):
        files = [str(sample.get("img_path", "?")) for sample in data.get("data_samples") or ()]
        raise UserError(
            f"Cannot stack 'inputs' into a batch: every image needs {channels or 'the same number of'} channels.\n"
            f"  Found: {', '.join(str(tuple(image.shape)) for image in images)}\n  In: {', '.join(files)}"
        )

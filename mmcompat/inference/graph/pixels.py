"""From a picture to the model's input, as its test pipeline does it."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict
from mmcompat.recipes.editing import dicts_in

_WITHOUT_EFFECT = ("Load", "MultiScaleFlipAug", "RandomFlip", "ImageToTensor", "DefaultFormatBundle", "Collect", "Pack")
_RESIZING = dict(interpolation="bilinear", backend="cv2")
_WHOLE = 2048  # in OpenCV's fixed point


class Frame(NamedTuple):
    """Each size is a height and a width, as tensors."""

    original: Sequence[Tensor]
    resized: Sequence[Tensor]

    def clipped(self, boxes: Tensor) -> Tensor:
        return torch.minimum(boxes.clamp(min=0), _of_corners(self.resized))

    def scale(self) -> Tensor:
        return _of_corners(self.resized) / _of_corners(self.original)


def _of_corners(size: Sequence[Tensor]) -> Tensor:
    return torch.stack([size[1], size[0]] * 2).float()


class Preparation(NamedTuple):
    scale: Sequence[int]
    keeps_ratio: bool
    mean: Sequence[float]
    deviation: Sequence[float]
    is_rgb: bool
    divisor: int

    @classmethod
    def of(cls, model: ConfigDict, pipeline: list[ConfigDict]) -> Preparation:
        steps = {str(step["type"]).rpartition(".")[2]: step for step in dicts_in(pipeline) if "type" in step}
        resize, pad, outer = (steps.get(name, {}) for name in ("Resize", "Pad", "MultiScaleFlipAug"))
        colours = steps.get("Normalize") or model.get("data_preprocessor") or {}
        scale = resize.get("scale") or outer.get("img_scale") or ()
        others = [
            name for name in steps if not name.startswith(_WITHOUT_EFFECT) and name not in ("Resize", "Normalize")
        ]
        others = [name for name in others if not (name == "Pad" and "Normalize" in steps and pad.get("size_divisor"))]
        others += [f"{key}={resize[key]!r}" for key, usual in _RESIZING.items() if resize.get(key, usual) != usual]
        if others or outer.get("flip") or [type(side) for side in scale] != [int, int]:
            what = f"has {', '.join(others)}" if others else "has no single size, or flips"
            raise UserError(f"The test pipeline {what}. Only one Resize, normalising and padding can be exported.")
        return cls(
            scale,
            resize.get("keep_ratio", bool(outer)),
            colours.get("mean") or [0] * 3,
            colours.get("std") or [1] * 3,
            colours.get("to_rgb", True) if "Normalize" in steps else colours.get("bgr_to_rgb", False),
            pad.get("size_divisor") or colours.get("pad_size_divisor", 1),
        )

    def __call__(self, image: Tensor) -> tuple[Tensor, Frame]:
        sides = torch._shape_as_tensor(image)[:2]
        if self.keeps_ratio:
            limits = torch.tensor([max(self.scale), min(self.scale)], dtype=torch.float64)
            factor = (limits / torch.stack([sides.max(), sides.min()]).double()).min()
            wanted = (sides.double() * factor + 0.5).long().clamp(min=1)
        else:
            wanted = torch.tensor(list(self.scale)[::-1])
        frame, margins = Frame([sides[0], sides[1]], [wanted[0], wanted[1]]), -wanted % self.divisor
        pixels = _resized(image, frame).float()
        pixels = ((pixels if self.is_rgb else pixels.flip(2)) - torch.tensor(self.mean)) / torch.tensor(self.deviation)
        return F.pad(pixels.permute(2, 0, 1)[None], [0, margins[1], 0, margins[0]]), frame  # type: ignore[list-item]


def _resized(image: Tensor, frame: Frame) -> Tensor:
    """With the rounding of OpenCV's bilinear resize, so that the model sees the same bytes."""
    rows, columns = map(_taps, frame.original, frame.resized)
    lines = [
        sum(image.index_select(0, row).index_select(1, column).long() * share[:, None] for column, share in columns)
        for row, _ in rows
    ]
    return _divided(
        sum(_divided(_divided(line, 16) * share[:, None, None], 2**16) for line, (_, share) in zip(lines, rows)) + 2, 4
    )


def _taps(old: Tensor, new: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The pixels before and after each new one, with their shares."""
    places = ((torch.arange(new).double() + 0.5) * (old.double() / new.double()) - 0.5).float()  # type: ignore[call-overload]
    before = places.floor()
    shares = (1 - (places - before), places - before)
    return [
        (torch.minimum((before + step).clamp(min=0), old.float() - 1).long(), (share * _WHOLE).round().long())
        for step, share in enumerate(shares)
    ]


def _divided(values: Any, divisor: int) -> Tensor:
    return torch.div(values, divisor, rounding_mode="trunc")

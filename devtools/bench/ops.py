"""Each op, forward with backward, at DetectoRS's shapes for a 672 x 512 image."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
import torchvision
from mmcv import ops
from mmcv.ops.deform_conv import DeformConv2dFunction
from mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dFunction
from mmcv.ops.roi_align import RoIAlignFunction

from devtools.bench.table import Row, alternately


def with_backward(function: Callable[..., Any], *inputs: Any) -> Callable[[], object]:
    def run() -> None:
        output = function(*inputs)
        torch.autograd.grad(output, inputs, torch.ones_like(output))

    return run


def _rows(name: str, rounds: int, functions: list[Callable[[], object]]) -> Iterator[Row]:
    compiled, ours, torchvisions = alternately(rounds, *functions)
    yield Row(name, compiled, ours)
    yield Row(f"{name}, against torchvision", torchvisions, ours)


def measure(rounds: int) -> Iterator[Row]:
    from mmcv import _ext

    torch.set_num_threads(1)
    torch.manual_seed(0)
    for channels, height, width, modulated in (
        (128, 64, 84, False),
        (256, 32, 42, False),
        (512, 16, 21, False),
        (256, 32, 42, True),
    ):
        shapes = [
            (1, channels, height, width),
            (1, 18, height, width),
            (1, 9, height, width),
            (channels, channels, 3, 3),
        ]
        inputs = [
            torch.randn(shape, requires_grad=True) for place, shape in enumerate(shapes) if modulated or place != 2
        ]
        ways: list[Callable[..., Any]]
        if modulated:
            ways = [
                lambda *t: ModulatedDeformConv2dFunction.apply(*t, None, 1, 1, 1, 1, 1),
                lambda *t: ops.modulated_deform_conv2d(*t, None, 1, 1),
            ]
            ways.append(lambda x, offset, mask, w: torchvision.ops.deform_conv2d(x, offset, w, padding=1, mask=mask))
        else:
            ways = [lambda *t: DeformConv2dFunction.apply(*t, 1, 1, 1, 1, 1), lambda *t: ops.deform_conv2d(*t, 1, 1)]
            ways.append(lambda *t: torchvision.ops.deform_conv2d(*t, padding=1))
        name = f"{'Modulated deformable' if modulated else 'Deformable'} convolution, {channels} channels"
        yield from _rows(name, rounds, [with_backward(way, *inputs) for way in ways])

    features = torch.randn(1, 256, 128, 168, requires_grad=True)
    corner = torch.rand(2000, 2) * torch.tensor([560, 400])
    boxes, scores = torch.cat([corner, corner + 16 + torch.rand(2000, 2) * 96], 1), torch.rand(2000)
    for count, bins in ((512, 7), (128, 14)):
        options = (torch.nn.functional.pad(boxes[:count], (1, 0)), bins, 0.25, 0)
        ways = [
            lambda x, o=options: RoIAlignFunction.apply(x, *o, "avg", True),
            lambda x, o=options: ops.roi_align(x, *o),
        ]
        ways.append(lambda x, o=options: torchvision.ops.roi_align(x, *o, True))
        yield from _rows(
            f"RoIAlign, {count} of {bins} x {bins}", rounds, [with_backward(way, features) for way in ways]
        )
    times = alternately(rounds, lambda: _ext.nms(boxes, scores, 0.7, 0), lambda: ops.nms(boxes, scores, 0.7))
    yield Row("NMS, 2,000 boxes", times[0], times[1])

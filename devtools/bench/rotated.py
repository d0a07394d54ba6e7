"""The rotated ops that compiled mmcv has for the CPU, at a detector's shapes for a 1024 x 1024 image."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
from mmcv import ops

import mmcompat
from devtools.bench.ops import with_backward
from devtools.bench.table import Row, alternately


def _boxes(count: int, longest: float, spread: float = 1024) -> torch.Tensor:
    return torch.rand(count, 5) * torch.tensor([spread, spread, longest, longest / 3, 3]) + torch.tensor(
        [0, 0, 8, 8, 0]
    )


def measure(rounds: int) -> Iterator[Row]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    objects, anchors, proposals = _boxes(40, 80), _boxes(196_416, 160), _boxes(2000, 120)
    crowded = (objects[:, None] + torch.randn(40, 50, 5) * torch.tensor([4, 4, 2, 1, 0.1])).flatten(0, 1)
    scores, maps = torch.rand(2000), torch.randn(1, 256, 128, 128, requires_grad=True)
    rois, refined = torch.nn.functional.pad(proposals[:512], (1, 0)), _boxes(128 * 128, 80).view(1, 128, 128, 5)
    filters = torch.randn(32, 256, 1, 3, 3, requires_grad=True)
    turns = (torch.stack([torch.randperm(9) for _ in range(8)], 1) + 1).view(1, 3, 3, 8).int()
    cases: dict[str, Callable[[Any], Callable[[], object]]] = {
        "box_iou_rotated, 10 objects and 196,416 anchors": lambda op: lambda: op(objects[:10], anchors),
        "box_iou_rotated, 40 objects and 2,000 proposals": lambda op: lambda: op(objects, proposals),
        "box_iou_rotated, 10 objects and 20 detections": lambda op: lambda: op(objects[:10], crowded[::100]),
        "nms_rotated, 2,000 scattered boxes": lambda op: lambda: op(proposals, scores, 0.1),
        "nms_rotated, 2,000 boxes on 40 objects": lambda op: lambda: op(crowded, scores, 0.1),
        "nms_rotated, 100 boxes": lambda op: lambda: op(crowded[::20], scores[:100], 0.1),
        "roi_align_rotated, 512 of 7 x 7": lambda op: with_backward(lambda x: op(x, rois, 7, 1 / 8, 2), maps),
        "rotated_feature_align, 128 x 128": lambda op: with_backward(lambda x: op(x, refined), maps),
        "active_rotated_filter, 8 rotations": lambda op: with_backward(lambda x: op(x, turns), filters),
    }
    for name, case in cases.items():
        times = []
        for switch in (mmcompat.undo, mmcompat.apply):
            switch()
            times += alternately(3 * rounds, case(getattr(ops, name.partition(",")[0])))
        yield Row(name, times[0], times[1])

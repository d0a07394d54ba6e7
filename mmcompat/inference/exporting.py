"""Writing a detector as one ONNX file, and comparing that file with it."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import torch

from mmcompat.errors import UserError
from mmcompat.inference.graph import Graph
from mmcompat.interfaces import Detection
from mmcompat.ops.portable import is_exporting
from mmcompat.scopes import holding
from mmcompat.versions import satisfied

_OPSET = 16  # the first with GridSample, and with mmcv's RoIAlign
_COMPARED = 20  # objects of each picture, on each side
SCORES_APART, LEAST_OVERLAP = 0.02, 0.95


def write(graph: Graph, example: np.ndarray, classes: Sequence[str], path: Path) -> None:
    import onnx

    axes: Any = {name: {0: "objects"} for name in graph.outputs}
    axes.update(
        {"masks": {0: "objects", 1: "height", 2: "width"}} if "masks" in axes else {}, image={0: "height", 1: "width"}
    )
    options: Any = dict(input_names=["image"], output_names=graph.outputs, dynamic_axes=axes, opset_version=_OPSET)
    options.update(
        dict(dynamo=False) if satisfied("torch>=2.5") else {}
    )  # the other exporter cannot follow these sizes
    with torch.no_grad(), holding(is_exporting, True), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of each size that it fixes. The comparison is on other sizes.
        try:
            torch.onnx.export(graph.eval(), (torch.from_numpy(example),), str(path), **options)
        except RuntimeError as error:
            raise UserError(f"torch cannot export this {type(graph.model).__name__}: {str(error)[:400]}") from error
    model = onnx.load(str(path), "protobuf")
    if others := sorted({f"{node.domain}.{node.op_type}" for node in model.graph.node if node.domain}):
        raise UserError(f"This model needs ops that standard ONNX lacks: {', '.join(others)}.")
    onnx.helper.set_model_props(model, dict(classes=json.dumps(list(classes))))
    onnx.save(model, str(path), "protobuf")


class Exported:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # an error comes as an exception too
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])

    def __call__(self, image: np.ndarray) -> list[Detection]:
        boxes, scores, labels, *masks = self._session.run(None, dict(image=image))
        return list(map(Detection, boxes.tolist(), labels.tolist(), scores.tolist(), *masks or [[None] * len(boxes)]))


def matched(ours: Sequence[Detection], theirs: Sequence[Detection]) -> list[bool]:
    """For the best objects of each side, whether the other side has it too."""
    return [
        any(_are_alike(each, other) for other in others)
        for side, others in ((ours, theirs), (theirs, ours))
        for each in sorted(side, key=lambda each: -each.score)[:_COMPARED]
    ]


def _are_alike(first: Detection, second: Detection) -> bool:
    if first.label != second.label or abs(first.score - second.score) > SCORES_APART:
        return False
    if first.mask is not None and second.mask is not None:
        return bool(
            np.count_nonzero(first.mask & second.mask) >= LEAST_OVERLAP * np.count_nonzero(first.mask | second.mask)
        )
    side = max(first.box[2] - first.box[0], first.box[3] - first.box[1], 1)
    return bool(np.abs(np.subtract(first.box, second.box)).max() <= (1 - LEAST_OVERLAP) / 2 * side)

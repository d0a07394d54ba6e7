"""A detector as one traceable module, from a picture's bytes to its objects.

The networks, coders and RoI stages are the model's own. Only the steps between them are here, since upstream's branch
on counts, and a trace keeps one side of each branch. No step ever gets an empty list: the best candidate goes along
whatever its score, and is dropped at the very end.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from mmcompat.errors import UserError
from mmcompat.inference.graph import dense, regions, solo
from mmcompat.inference.graph.pixels import Preparation
from mmcompat.interfaces import ConfigDict

_FAMILIES = {
    "SOLOv2": solo.detect,
    **dict.fromkeys(("GFL", "ATSS", "FCOS", "RetinaNet"), dense.detect),
    **dict.fromkeys(("FasterRCNN", "MaskRCNN", "CascadeRCNN", "HybridTaskCascade"), regions.detect),
}


class Graph(nn.Module):
    def __init__(self, model: nn.Module, model_config: ConfigDict, pipeline: list[ConfigDict]) -> None:
        super().__init__()
        kind = type(model).__name__
        if kind not in _FAMILIES:
            raise UserError(f"A {kind} cannot be exported. These can: {', '.join(_FAMILIES)}.")
        self.model, self._detect, self._prepare = model, _FAMILIES[kind], Preparation.of(model_config, pipeline)
        self.outputs = [
            "boxes",
            "scores",
            "labels",
            *["masks"] * bool(kind == "SOLOv2" or getattr(model, "with_mask", False)),
        ]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        batch, frame = self._prepare(image)
        found = self._detect(self.model, self.model.extract_feat(batch), frame)  # type: ignore[operator]
        kept = torch.nonzero(found.is_real)[:, 0]
        return tuple(getattr(found, name).index_select(0, kept) for name in self.outputs)

"""mmpretrain 1.x."""

from __future__ import annotations

import dataclasses
from typing import Any, Iterator

import numpy as np

from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.integrations.library.views import MmengineView
from mmcompat.interfaces import DatasetView, Instance, Layout, Sample


class Mmpretrain(BaseLibrary):
    name, versions = "mmpretrain", ">=1"
    unchecked = "labels other than classes, and whether the labels, given as predictions, get a perfect score"

    def import_all(self) -> None:
        import mmpretrain  # noqa: F401

    def view(self, dataset: Any) -> DatasetView:
        return _ClassesView(dataset)


class _ClassesView(MmengineView):
    def layout(self) -> Layout:
        return dataclasses.replace(super().layout(), lists_own_labels=True)

    def samples(self) -> list[Sample]:
        """CIFAR and MNIST hold pixels, and no paths."""
        return [Sample(index, str(info.get("img_path", f"index {index}")), None, 0, 0) for index, info in self._infos()]

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        for index, info in self._infos():
            yield index, [Instance((), int(label), False) for label in np.ravel(info["gt_label"])]


LIBRARY = Mmpretrain()

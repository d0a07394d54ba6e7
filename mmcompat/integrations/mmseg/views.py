"""mmsegmentation's datasets as a `DatasetView`, on each line."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Iterator, Mapping, Sequence

from mmcompat.integrations.library.views import MmcvView, MmengineView, joined
from mmcompat.interfaces import DatasetView, Instance, Layout, Sample, Segmentation
from mmcompat.structure import steps
from mmcompat.versions import satisfied

_IGNORED = 255


def view_of(dataset: Any) -> DatasetView:
    return (Line2View if satisfied("mmcv<2") else Line3View)(dataset)


def _loaders(pipeline: Any) -> list[Any]:
    """A class of the user's own may read anything."""
    return [
        step
        for step in steps(pipeline)
        if type(step).__module__.startswith("mmseg.") and type(step).__name__ == "LoadAnnotations"
    ]


def _label(before: Mapping[int, int] | None, shift: int, after: Mapping[int, int] | None, value: int) -> int:
    value = _IGNORED if value in (-1, 2**16 - 1) else value  # the loader keeps one byte
    value = (before or {}).get(value, value)
    for _ in range(shift):
        value = _IGNORED if value in (0, _IGNORED) else value - 1
    return (after or {}).get(value, value)


class Line2View(MmcvView):
    def layout(self) -> Layout:
        """The pipeline shifts labels for the loss, and the dataset for the metric."""
        dataset = self.dataset
        loaders = _loaders(dataset.gt_seg_map_loader if dataset.test_mode else dataset.pipeline)
        shift = sum(bool(each.reduce_zero_label) for each in (*loaders[:1], *[dataset] * dataset.test_mode))
        return Layout(
            source=str(dataset.ann_dir or dataset.img_dir),
            classes=self.classes(),
            image_folder=dataset.img_dir,
            map_folder=dataset.ann_dir,
            map_suffix=dataset.seg_map_suffix,
            training=not dataset.test_mode,
            on_disk=dataset.file_client.name == "HardDiskBackend",
            min_size=0,
            segmentation=Segmentation(loaders, functools.partial(_label, dataset.label_map, shift, None), shift),
            lists_own_labels=True,
        )

    def samples(self) -> list[Sample]:
        maps = [joined(self.dataset.ann_dir, info.get("ann", {}).get("seg_map")) for info in self.dataset.img_infos]
        return [Sample(index, self.name_of(index), path, 0, 0) for index, path in enumerate(maps)]

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        raise NotImplementedError

    def name_of(self, index: int) -> str:
        return str(joined(self.dataset.img_dir or "", self.dataset.img_infos[index]["filename"]))

    def replacements(self, index: int) -> Sequence[int]:
        return range(len(self.dataset))

    def keep_first(self, count: int) -> None:
        del self.dataset.img_infos[count:]


class Line3View(MmengineView):
    def layout(self) -> Layout:
        dataset, layout = self.dataset, super().layout()
        folder, shift = dataset.data_prefix.get("seg_map_path"), int(bool(dataset.reduce_zero_label))
        label_of = functools.partial(_label, None, shift, dataset.label_map)
        return dataclasses.replace(
            layout,
            source=str(folder or layout.source),
            map_folder=folder,
            segmentation=Segmentation(_loaders(dataset.pipeline), label_of, shift),
            lists_own_labels=True,
        )

    def samples(self) -> list[Sample]:
        return [Sample(index, info["img_path"], info.get("seg_map_path"), 0, 0) for index, info in self._infos()]

"""mmdet's datasets as a `DatasetView`, on each line."""

from __future__ import annotations

import itertools
import os
from typing import Any, Iterator, Sequence

import numpy as np

from mmcompat.data.building import MAP_KEY
from mmcompat.integrations.library.views import MmcvView, MmengineView, joined
from mmcompat.interfaces import DatasetView, Instance, Layout, Sample
from mmcompat.versions import satisfied


def view_of(dataset: Any) -> DatasetView:
    return (Line2View if satisfied("mmcv<2") else Line3View)(dataset)


def _numbers_by_id(dataset: Any) -> bool:
    return any(kind.__name__.startswith("Objects365") for kind in type(dataset).__mro__)


class Line2View(MmcvView):
    def layout(self) -> Layout:
        dataset = self.dataset
        return Layout(
            source=str(dataset.ann_file),
            classes=self.classes(),
            image_folder=dataset.img_prefix or "",
            map_folder=dataset.seg_prefix,
            map_suffix=getattr(dataset, "seg_suffix", ".png"),
            training=not dataset.test_mode,
            on_disk=not hasattr(dataset, "file_client") or dataset.file_client.name == "HardDiskBackend",
            min_size=0 if dataset.test_mode else 32,
            numbers_by_id=_numbers_by_id(dataset),
        )

    def samples(self) -> list[Sample]:
        samples = []
        for index, info in enumerate(self.dataset.data_infos):
            map_path = joined(self.dataset.seg_prefix, info.get(MAP_KEY) or info.get("ann", {}).get("seg_map"))
            size = info.get("width", 0), info.get("height", 0)
            samples.append(Sample(info.get("id", index), self.name_of(index), map_path, *size))
        return samples

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        for index, info in enumerate(self.dataset.data_infos):
            found = self.dataset.get_ann_info(index)
            boxes, labels = (np.asarray(found[key]).tolist() for key in ("bboxes", "labels"))
            masks = found["masks"] if isinstance(found.get("masks"), list) else []
            rows = zip(boxes, labels, itertools.chain(masks, itertools.repeat(None)))
            yield info.get("id", index), [Instance(box, int(label), False, mask) for box, label, mask in rows]

    def name_of(self, index: int) -> str:
        try:
            return str(os.path.join(self.dataset.img_prefix or "", self.dataset.data_infos[index]["filename"]))
        except (AttributeError, KeyError, TypeError):
            return f"index {index}"

    def replacements(self, index: int) -> Sequence[int]:
        """Of the same orientation, which pad well together."""
        return np.flatnonzero(self.dataset.flag == self.dataset.flag[index]).tolist()

    def keep_first(self, count: int) -> None:
        for name in ("data_infos", "img_ids", "proposals"):
            if getattr(self.dataset, name, None):
                setattr(self.dataset, name, getattr(self.dataset, name)[:count])


class Line3View(MmengineView):
    is_scored_apart = True

    def layout(self) -> Layout:
        dataset, prefix = self.dataset, self.dataset.data_prefix
        # VOC's parser passes over an `img` that a COCO base config has left in `data_prefix`.
        is_voc = dataset.load_data_list.__qualname__.startswith("XMLDataset.")
        return Layout(
            source=str(dataset.ann_file),
            classes=self.classes(),
            image_folder=(None if is_voc else prefix.get("img")) or prefix.get("sub_data_root") or "",
            map_folder=prefix.get("seg") or None,
            map_suffix=getattr(dataset, "seg_map_suffix", ".png"),
            training=not dataset.test_mode,
            on_disk=self.reads_from_disk(dataset) and "://" not in str(dataset.ann_file) + str(prefix),
            min_size=0 if dataset.test_mode else (dataset.filter_cfg or {}).get("min_size", 0),
            numbers_by_id=_numbers_by_id(dataset),
            loads_crowd_masks=True,
        )

    def samples(self) -> list[Sample]:
        return [
            Sample(i.get("img_id", index), i["img_path"], i.get("seg_map_path"), i.get("width", 0), i.get("height", 0))
            for index, i in self._infos()
        ]

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        for index, info in self._infos():
            for frame in info.get("images", [info]):  # a video has several
                rows = frame["instances"]
                found = [
                    Instance([*map(float, r["bbox"])], int(r["bbox_label"]), bool(r.get("ignore_flag")), r.get("mask"))
                    for r in rows
                ]
                yield frame.get("img_id", index), found

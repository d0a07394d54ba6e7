"""Reading a built dataset of this line."""

from __future__ import annotations

import os
from typing import Any, Iterator, Sequence

import numpy as np

from mmcompat.data.numbering import Instance
from mmcompat.stacks.common.coco import MAP_KEY
from mmcompat.stacks.common.datasets import Layout, joined
from mmcompat.validation.inputs import Sample


def layout(dataset: Any) -> Layout:
    return Layout(
        source=str(dataset.ann_file),
        classes=classes(dataset),
        image_folder=dataset.img_prefix or "",
        map_folder=dataset.seg_prefix,
        map_suffix=getattr(dataset, "seg_suffix", ".png"),
        training=not dataset.test_mode,
        on_disk=dataset.file_client.name == "HardDiskBackend",
        min_size=0 if dataset.test_mode else 32,
    )


def samples(dataset: Any) -> list[Sample]:
    return [
        Sample(
            info.get("id", index),
            name_of(dataset, index),
            joined(dataset.seg_prefix, info.get(MAP_KEY) or info.get("ann", {}).get("seg_map")),
            info.get("width", 0),
            info.get("height", 0),
        )
        for index, info in enumerate(dataset.data_infos)
    ]


def classes(dataset: Any) -> Sequence[str]:
    return dataset.CLASSES or ()


def instances(dataset: Any) -> Iterator[tuple[Any, list[Instance]]]:
    """Of each image, with its id. A class of the user's own may raise anything."""
    for index, info in enumerate(dataset.data_infos):
        found = dataset.get_ann_info(index)
        boxes, labels = (np.asarray(found[key]).tolist() for key in ("bboxes", "labels"))
        yield info.get("id", index), [Instance(box, int(label), False) for box, label in zip(boxes, labels)]


def reads_from_disk(image_loader: Any) -> bool:
    return bool(image_loader.file_client_args.get("backend", "disk") == "disk")


def name_of(dataset: Any, index: int) -> str:
    try:
        return str(os.path.join(dataset.img_prefix or "", dataset.data_infos[index]["filename"]))
    except (AttributeError, KeyError, TypeError):
        return f"index {index}"


def load(dataset: Any, index: int) -> Any:
    return dataset.prepare_test_img(index) if dataset.test_mode else dataset.prepare_train_img(index)


def pool(dataset: Any, index: int) -> Sequence[int]:
    """Samples of the same orientation, which pad well together."""
    return np.flatnonzero(dataset.flag == dataset.flag[index]).tolist()


def keep_first(dataset: Any, count: int) -> None:
    for name in ("data_infos", "img_ids", "proposals"):
        if getattr(dataset, name, None):
            setattr(dataset, name, getattr(dataset, name)[:count])

"""Reading a built dataset of this line."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from mmcompat.data.numbering import Instance
from mmcompat.stacks.common.datasets import Layout
from mmcompat.validation.inputs import Sample


def layout(dataset: Any) -> Layout:
    prefix, filters = dataset.data_prefix, dataset.filter_cfg or {}
    return Layout(
        source=str(dataset.ann_file),
        classes=classes(dataset),
        image_folder=_image_folder(dataset),
        map_folder=prefix.get("seg") or None,
        map_suffix=getattr(dataset, "seg_map_suffix", ".png"),
        training=not dataset.test_mode,
        on_disk=reads_from_disk(dataset) and "://" not in str(dataset.ann_file) + str(prefix),
        min_size=0 if dataset.test_mode else filters.get("min_size", 0),
    )


def samples(dataset: Any) -> list[Sample]:
    infos = map(dataset.get_data_info, range(len(dataset)))
    return [
        Sample(
            info.get("img_id", index),
            info["img_path"],
            info.get("seg_map_path"),
            info.get("width", 0),
            info.get("height", 0),
        )
        for index, info in enumerate(infos)
    ]


def _image_folder(dataset: Any) -> str:
    """VOC's parser passes over an `img` that a COCO base config has left in `data_prefix`."""
    is_voc = dataset.load_data_list.__qualname__.startswith("XMLDataset.")
    return str(
        dataset.sub_data_root
        if is_voc
        else dataset.data_prefix.get("img") or dataset.data_prefix.get("sub_data_root") or ""
    )


def classes(dataset: Any) -> Sequence[str]:
    found = dataset._metainfo.get("classes")
    return found if isinstance(found, (list, tuple)) else ()


def instances(dataset: Any) -> Iterator[tuple[Any, list[Instance]]]:
    """Of each image or video frame, with its id. A class of the user's own may raise anything."""
    for index, info in enumerate(map(dataset.get_data_info, range(len(dataset)))):
        for frame in info.get("images", [info]):
            found = [
                Instance([*map(float, row["bbox"])], int(row["bbox_label"]), bool(row.get("ignore_flag")))
                for row in frame["instances"]
            ]
            yield frame.get("img_id", index), found


def reads_from_disk(reader: Any) -> bool:
    options = getattr(reader, "backend_args", None) or getattr(reader, "file_client_args", None) or {}
    return options.get("backend", "local") in ("local", "disk")


def name_of(dataset: Any, index: int) -> str:
    return str(dataset.get_data_info(index).get("img_path", f"index {index}"))


def load(dataset: Any, index: int) -> Any:
    return dataset.prepare_data(index)


def pool(dataset: Any, index: int) -> Sequence[int]:
    return range(len(dataset))


def keep_first(dataset: Any, count: int) -> None:
    if count < len(dataset):
        dataset.get_subset_(count)

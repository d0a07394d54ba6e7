"""mmdet's XML datasets, reading through our VOC reader."""

from __future__ import annotations

import contextvars
import os
from typing import Any

from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import BOTH_LINES, LINE_2, LINE_3, adapter
from mmcompat.stacks.common.datasets import current_build

_MODULE = "mmdet.datasets.xml_style"
_REASON = "VOC files and split lists are read through mmcompat's reader."
_reader: contextvars.ContextVar[Any] = contextvars.ContextVar("voc_reader", default=None)


@wraps(
    "voc-read",
    [f"{_MODULE}:XMLDataset.{name}" for name in ("load_annotations", "_filter_imgs", "get_ann_info", "get_cat_ids")],
    LINE_2,
    _REASON,
)
@wraps("voc-read", f"{_MODULE}:XMLDataset.load_data_list", LINE_3, _REASON)
def with_reader(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    build, is_loading = current_build.get(), original.__name__.startswith("load_")
    if is_loading and build is not None and (layout := adapter("dataset_view").layout(dataset)).on_disk:
        from mmcompat.data.formats.voc import VocReader

        folders = (os.path.join(layout.image_folder, name) for name in (dataset.img_subdir, dataset.ann_subdir))
        dataset.mmcompat_voc = build.voc = VocReader(layout.source, layout.classes, *folders)
    reader = getattr(dataset, "mmcompat_voc", None)
    token = _reader.set(reader)
    try:
        result = original(dataset, *args, **kwargs)
    finally:
        _reader.reset(token)
    if is_loading and reader is not None:
        for info in result:  # mmdet assumes .jpg
            key, image_id = ("filename", info["id"]) if "filename" in info else ("img_path", info["img_id"])
            assumed = f"{image_id}.jpg"
            if info[key].endswith(assumed):
                info[key] = info[key][: -len(assumed)] + reader.image_name(image_id)
    return result


@replaces("voc-read", f"{_MODULE}:ET", BOTH_LINES, _REASON, local=True)
def parse_repaired(element_tree: Any) -> Overlay:
    return Overlay(element_tree, parse=lambda path: (_reader.get() or element_tree).parse(path))


@wraps("voc-read", f"{_MODULE}:list_from_file", LINE_3, _REASON, local=True)
def read_split(original: Any, path: str, **options: Any) -> Any:
    reader = _reader.get()
    return original(path, **options) if reader is None else reader.image_ids(path)


@replaces("voc-read", f"{_MODULE}:mmcv", LINE_2, _REASON, local=True)
def read_split_through_mmcv(mmcv: Any) -> Overlay:
    return Overlay(mmcv, list_from_file=lambda path: read_split(mmcv.list_from_file, path))


@wraps("voc-year", "mmdet.datasets.voc:VOCDataset.__init__", LINE_2, "A folder not named VOC2007 scores as VOC2012.")
def any_folder_name(original: Any, dataset: Any, **options: Any) -> None:
    try:
        original(dataset, **options)
    except ValueError as error:
        if "infer dataset year" not in str(error):
            raise
        dataset.year = 2012

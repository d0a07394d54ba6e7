"""mmdet's XML datasets, reading through our VOC reader."""

from __future__ import annotations

import contextvars
import os
from typing import Any

from mmcompat.data.building import current_build
from mmcompat.data.formats.voc import VocReader
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.scopes import holding
from mmcompat.versions import ANY_VERSION, MMCV_1, MMCV_2

_MODULE = "mmdet.datasets.xml_style"
_REASON = "VOC files and split lists are read through mmcompat's reader."
_reader: contextvars.ContextVar[VocReader | None] = contextvars.ContextVar("voc_reader", default=None)


@wraps(
    "voc-read",
    [f"{_MODULE}:XMLDataset.{name}" for name in ("load_annotations", "_filter_imgs", "get_ann_info", "get_cat_ids")],
    MMCV_1,
    _REASON,
)
@wraps("voc-read", f"{_MODULE}:XMLDataset.load_data_list", MMCV_2, _REASON)
def with_reader(original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    build, is_loading = current_build.get(), original.__name__.startswith("load_")
    if is_loading and build is not None and build.view and (layout := build.view.layout()).on_disk:
        folders = (os.path.join(layout.image_folder, name) for name in (dataset.img_subdir, dataset.ann_subdir))
        dataset.mmcompat_voc = build.voc = VocReader(layout.source, layout.classes, *folders)
    reader = getattr(dataset, "mmcompat_voc", None)
    with holding(_reader, reader):
        result = original(dataset, *args, **kwargs)
    if is_loading and reader is not None:
        for info in result:  # mmdet assumes .jpg
            key, image_id = ("filename", info["id"]) if "filename" in info else ("img_path", info["img_id"])
            assumed = f"{image_id}.jpg"
            if info[key].endswith(assumed):
                info[key] = info[key][: -len(assumed)] + reader.image_name(image_id)
    return result


@replaces("voc-read", f"{_MODULE}:ET", ANY_VERSION, _REASON, local=True)
def parse_repaired(element_tree: Any) -> Overlay:
    return Overlay(element_tree, parse=lambda path: (_reader.get() or element_tree).parse(path))


@wraps("voc-read", f"{_MODULE}:list_from_file", MMCV_2, _REASON, local=True)
def read_split(original: Original, path: str, **options: Any) -> Any:
    reader = _reader.get()
    return original(path, **options) if reader is None else reader.image_ids(path)


@replaces("voc-read", f"{_MODULE}:mmcv", MMCV_1, _REASON, local=True)
def read_split_through_mmcv(mmcv: Any) -> Overlay:
    return Overlay(mmcv, list_from_file=lambda path: read_split(mmcv.list_from_file, path))


@wraps("voc-year", "mmdet.datasets.voc:VOCDataset.__init__", MMCV_1, "A folder not named VOC2007 scores as VOC2012.")
def any_folder_name(original: Original, dataset: Any, **options: Any) -> None:
    try:
        original(dataset, **options)
    except ValueError as error:
        if "infer dataset year" not in str(error):
            raise
        dataset.year = 2012

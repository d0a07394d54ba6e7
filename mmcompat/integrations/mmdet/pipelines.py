"""Reading label maps, and naming the sample that a pipeline fails on."""

from __future__ import annotations

import contextvars
import functools
import os
from typing import Any

from mmcompat import settings
from mmcompat.data.loading.label_maps import MapReader
from mmcompat.data.loading.resampling import failure, fetch
from mmcompat.errors import UserError
from mmcompat.integrations.mmdet.views import view_of
from mmcompat.patching import Original, Overlay, replaces, wraps
from mmcompat.scopes import holding
from mmcompat.versions import MMCV_1, MMCV_2

_LOADING_2, _LOADING_3 = "mmdet.datasets.pipelines.loading", "mmdet.datasets.transforms.loading"
_MAPS = "Semantic maps give their labels, whether saved as palette, RGB, with alpha, 1-bit or 16-bit."
_SAMPLES = "Retries are seeded, bounded and counted, and a failure names the file, the index and the transform."
_map_being_read: contextvars.ContextVar[Any] = contextvars.ContextVar("map_being_read", default=None)


@wraps("map-read", f"{_LOADING_2}:LoadAnnotations._load_semantic_seg", MMCV_1, _MAPS)
@wraps("map-read", f"{_LOADING_3}:LoadAnnotations._load_seg_map", MMCV_2, _MAPS)
def load_map(original: Original, loader: Any, results: Any) -> Any:
    is_line_2 = "ann_info" in results and "seg_map_path" not in results
    path = (
        os.path.join(results["seg_prefix"], results["ann_info"]["seg_map"])
        if is_line_2
        else results.get("seg_map_path")
    )
    reader = getattr(loader, "mmcompat_maps", None) or MapReader([], settings.current().map_colours)
    with holding(_map_being_read, (reader, path)):
        return original(loader, results)


@replaces("map-read", f"{_LOADING_2}:mmcv", MMCV_1, _MAPS, local=True)
@replaces("map-read", f"{_LOADING_3}:mmcv", MMCV_2, _MAPS, local=True)
def decode_maps(mmcv: Any) -> Overlay:
    def imfrombytes(content: bytes, *args: Any, **kwargs: Any) -> Any:
        if _map_being_read.get() is None:
            return mmcv.imfrombytes(content, *args, **kwargs)
        reader, path = _map_being_read.get()
        # Pillow, as mmcv's backend, gives a palette's indices. That is the user's choice of reading.
        if kwargs.get("backend") == "pillow" and content[25:26] == b"\x03" and not reader.colours:
            return mmcv.imfrombytes(content, *args, **kwargs).copy()
        return reader.read(bytes(content), path, functools.partial(mmcv.imfrombytes, flag="unchanged", backend="cv2"))

    return Overlay(mmcv, imfrombytes=imfrombytes)


@wraps("samples", "mmdet.datasets.custom:CustomDataset.__getitem__", MMCV_1, _SAMPLES)
@wraps("samples", "mmdet.datasets.base_det_dataset:BaseDetDataset.__getitem__", MMCV_2, _SAMPLES)
def fetch_one(original: Original, dataset: Any, idx: int) -> Any:
    index = range(len(dataset))[idx]  # IndexError past the end, which is how iteration stops
    if not dataset.test_mode and not hasattr(dataset, "mmcompat_resampler"):  # a subclass with its own constructor
        return original(dataset, index)
    return fetch(view_of(dataset), index)


@wraps("samples", "mmdet.datasets.dataset_wrappers:MultiImageMixDataset.__getitem__", (), _SAMPLES)
def fetch_mixed(original: Original, mixed: Any, idx: int) -> Any:
    index = range(len(mixed))[idx]
    try:
        return original(mixed, index)
    except UserError:
        raise
    except Exception as error:
        raise failure(error, index, view_of(mixed.dataset).name_of(index)) from error

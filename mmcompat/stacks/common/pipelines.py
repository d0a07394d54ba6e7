"""Loading images and maps rightly, and knowing which transform rejected a sample."""

from __future__ import annotations

import contextvars
import copy
import functools
import os
from typing import Any

from mmcompat import settings
from mmcompat.errors import UserError
from mmcompat.patching import Overlay, replaces, wraps
from mmcompat.stacks import LINE_2, LINE_3, adapter

_LOADING_2, _LOADING_3 = "mmdet.datasets.pipelines.loading", "mmdet.datasets.transforms.loading"
_MAPS = "Semantic maps give their labels, whether saved as palette, RGB, with alpha, 1-bit or 16-bit."
_EXIF = "EXIF rotation is not applied where the declared size shows that labelling ignored it."
_PADDING = "`Pad` fills label maps with the loss's ignore index."
_COMPOSE = "Records which transform returned nothing."
_SAMPLES = "Retries are seeded, bounded and counted, and a failure names the file, the index and the transform."
_map_being_read: contextvars.ContextVar[Any] = contextvars.ContextVar("map_being_read", default=None)


@wraps("map-read", f"{_LOADING_2}:LoadAnnotations._load_semantic_seg", LINE_2, _MAPS)
@wraps("map-read", f"{_LOADING_3}:LoadAnnotations._load_seg_map", LINE_3, _MAPS)
def load_map(original: Any, loader: Any, results: Any) -> Any:
    from mmcompat.data.loading.label_maps import MapReader

    is_line_2 = "ann_info" in results and "seg_map_path" not in results
    path = (
        os.path.join(results["seg_prefix"], results["ann_info"]["seg_map"])
        if is_line_2
        else results.get("seg_map_path")
    )
    reader = getattr(loader, "mmcompat_maps", None) or MapReader([], settings.current().map_colours)
    token = _map_being_read.set((reader, path))
    try:
        return original(loader, results)
    finally:
        _map_being_read.reset(token)


@replaces("map-read", f"{_LOADING_2}:mmcv", LINE_2, _MAPS, local=True)
@replaces("map-read", f"{_LOADING_3}:mmcv", LINE_3, _MAPS, local=True)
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


@wraps("exif", f"{_LOADING_2}:LoadImageFromFile.__call__", LINE_2, _EXIF)
@wraps("exif", "mmcv.transforms.loading:LoadImageFromFile.transform", LINE_3, _EXIF)
def load_as_labelled(original: Any, loader: Any, results: Any) -> Any:
    info = results.get("img_info", results)
    declared = (info.get("height"), info.get("width"))
    loaded = original(loader, results)
    is_turned = loaded is not None and declared != loaded["img"].shape[:2] == declared[::-1]
    if is_turned and loader.color_type in ("color", "grayscale"):
        upright = copy.copy(loader)
        upright.color_type += "_ignore_orientation"
        return original(upright, results)
    return loaded


@wraps("map-padding", "mmdet.datasets.pipelines.transforms:Pad._pad_seg", LINE_2, _PADDING)
@wraps("map-padding", "mmcv.transforms.processing:Pad._pad_seg", LINE_3, _PADDING)
def pad_with_ignore_index(original: Any, pad: Any, results: Any) -> None:
    ignored = settings.current().ignore_index
    if ignored not in (None, 255) and pad.pad_val.get("seg", 255) == 255:
        pad = copy.copy(pad)
        pad.pad_val = dict(pad.pad_val, seg=ignored)
        for key in results.get("seg_fields", ["gt_seg_map"]):
            if results.get(key) is not None and ignored not in range(256):
                results[key] = results[key].astype("int32")
    original(pad, results)


@wraps("rejections", "mmdet.datasets.pipelines.compose:Compose.__call__", LINE_2, _COMPOSE)
@wraps("rejections", "mmengine.dataset.base_dataset:Compose.__call__", LINE_3, _COMPOSE)
def compose_watched(original: Any, compose: Any, data: Any) -> Any:
    watched = copy.copy(compose)
    watched.transforms = [functools.partial(_watch, transform) for transform in compose.transforms]
    return original(watched, data)


def _watch(transform: Any, data: Any) -> Any:
    result = transform(data)
    if result is None:
        from mmcompat.data.loading.resampling import rejecting_transform

        rejecting_transform.set(rejecting_transform.get() or type(transform).__name__)
    return result


@wraps("samples", "mmdet.datasets.custom:CustomDataset.__getitem__", LINE_2, _SAMPLES)
@wraps("samples", "mmdet.datasets.base_det_dataset:BaseDetDataset.__getitem__", LINE_3, _SAMPLES)
def fetch(original: Any, dataset: Any, idx: int) -> Any:
    from mmcompat.data.loading.resampling import failure, rejecting_transform

    view = adapter("dataset_view")
    index = range(len(dataset))[idx]  # IndexError past the end, which is how iteration stops
    load, name_of = functools.partial(view.load, dataset), functools.partial(view.name_of, dataset)
    if not dataset.test_mode:
        if not hasattr(dataset, "mmcompat_resampler"):  # a subclass with a constructor of its own
            return original(dataset, index)
        return dataset.mmcompat_resampler.fetch(index, load, name_of, functools.partial(view.pool, dataset, index))
    rejecting_transform.set("")
    try:
        sample = load(index)
    except Exception as error:
        raise failure(error, index, name_of(index)) from error
    if sample is None:
        raise UserError(
            f"{rejecting_transform.get()} returned nothing for {name_of(index)} (sample {index}). "
            "Evaluation never skips a sample: remove that transform from its pipeline."
        )
    return sample


@wraps("samples", "mmdet.datasets.dataset_wrappers:MultiImageMixDataset.__getitem__", (), _SAMPLES)
def fetch_mixed(original: Any, mixed: Any, idx: int) -> Any:
    from mmcompat.data.loading.resampling import failure

    index = range(len(mixed))[idx]
    try:
        return original(mixed, index)
    except UserError:
        raise
    except Exception as error:
        raise failure(error, index, adapter("dataset_view").name_of(mixed.dataset, index)) from error

"""Giving a library's loader of label maps our reader."""

from __future__ import annotations

import contextvars
import functools
import os
from typing import Any

from mmcompat import settings
from mmcompat.data.loading.label_maps import MapReader
from mmcompat.patching import Original, Overlay
from mmcompat.scopes import holding

_map_being_read: contextvars.ContextVar[Any] = contextvars.ContextVar("map_being_read", default=None)


def load_map(original: Original, loader: Any, results: Any) -> Any:
    is_line_2 = "ann_info" in results and "seg_map_path" not in results
    path = (
        os.path.join(results.get("seg_prefix") or "", results["ann_info"]["seg_map"])
        if is_line_2
        else results.get("seg_map_path")
    )
    reader = getattr(loader, "mmcompat_maps", None) or MapReader([], settings.current().map_colours)
    with holding(_map_being_read, (reader, path)):
        return original(loader, results)


def decode_maps(mmcv: Any) -> Overlay:
    def imfrombytes(content: bytes, *args: Any, **kwargs: Any) -> Any:
        if _map_being_read.get() is None:
            return mmcv.imfrombytes(content, *args, **kwargs)
        reader, path = _map_being_read.get()
        # Pillow, as mmcv's backend, gives a palette's indices. Outside mmseg, that is the user's choice of reading.
        is_palette = kwargs.get("backend") == "pillow" and content[25:26] == b"\x03"
        if is_palette and not (reader.colours or reader.prefers_indices):
            return mmcv.imfrombytes(content, *args, **kwargs).copy()
        return reader.read(bytes(content), path, functools.partial(mmcv.imfrombytes, flag="unchanged", backend="cv2"))

    return Overlay(mmcv, imfrombytes=imfrombytes)

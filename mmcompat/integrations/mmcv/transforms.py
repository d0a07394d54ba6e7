"""Loading and padding, which are mmcv's from 2.0 and each library's own before."""

from __future__ import annotations

import copy
from typing import Any

from mmcompat import settings
from mmcompat.patching import Original, wraps
from mmcompat.versions import MMCV_2

_EXIF = "EXIF rotation is not applied where the declared size shows that labelling ignored it."
_PADDING = "`Pad` fills label maps with the loss's ignore index."


@wraps("exif", "mmcv.transforms.loading:LoadImageFromFile.transform", MMCV_2, _EXIF)
def load_as_labelled(original: Original, loader: Any, results: Any) -> Any:
    info = results.get("img_info", results)
    declared = (info.get("height"), info.get("width"))
    loaded = original(loader, results)
    is_turned = loaded is not None and declared != loaded["img"].shape[:2] == declared[::-1]
    if is_turned and loader.color_type in ("color", "grayscale"):
        upright = copy.copy(loader)
        upright.color_type += "_ignore_orientation"
        return original(upright, results)
    return loaded


@wraps("map-padding", "mmcv.transforms.processing:Pad._pad_seg", MMCV_2, _PADDING)
def pad_with_ignore_index(original: Original, pad: Any, results: Any) -> None:
    ignored = settings.current().ignore_index
    if ignored not in (None, 255) and pad.pad_val.get("seg", 255) == 255:
        pad = copy.copy(pad)
        pad.pad_val = dict(pad.pad_val, seg=ignored)
        for key in results.get("seg_fields", ["gt_seg_map"]):
            if results.get(key) is not None and ignored not in range(256):
                results[key] = results[key].astype("int32")
    original(pad, results)

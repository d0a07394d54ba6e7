"""An image's size and rotation as training sees them."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np
from PIL import Image

_EXIF_ORIENTATION = 0x0112
QUARTER_TURNS = (5, 6, 7, 8)


def decode(content: bytes, flags: int = -1) -> Any:
    """By OpenCV, which training uses. The default leaves the pixels as they are stored."""
    import cv2

    return cv2.imdecode(np.frombuffer(content, np.uint8), flags)


def stated_orientation(image: Image.Image) -> int:
    """What Pillow goes by: EXIF, or else XMP."""
    found: Any = image.getexif().get(_EXIF_ORIENTATION)
    return found if found in range(1, 9) else 1


def size_and_orientation(content: bytes) -> tuple[tuple[int, int], int]:
    """The width and height that OpenCV gives when it is told not to rotate, and the rotation that it would apply."""
    with contextlib.suppress(OSError):  # a format that only OpenCV reads
        image = Image.open(io.BytesIO(content))
        if image.format in ("JPEG", "MPO"):
            exif = Image.Exif()  # without XMP
            exif.load(image.info.get("exif", b""))
            return image.size, exif[_EXIF_ORIENTATION] if exif.get(_EXIF_ORIENTATION) in range(1, 9) else 1
        if stated_orientation(image) == 1:
            return image.size, 1
    import cv2

    # Whether other formats are rotated, and whether that can be switched off, depends on OpenCV's version.
    shown, stored = (decode(content, cv2.IMREAD_COLOR | flag) for flag in (0, cv2.IMREAD_IGNORE_ORIENTATION))
    if shown is None:
        shown = stored = decode(content)
    return stored.shape[1::-1], 6 if shown.shape != stored.shape else 1 if np.array_equal(shown, stored) else 3


def displayed_size(path: str) -> tuple[int, int] | None:
    """Width and height after rotation, or None where the file cannot tell."""
    try:
        with open(path, "rb") as file:
            (width, height), orientation = size_and_orientation(file.read())
    except Exception:  # decoders raise many kinds for a bad file, which validation then names
        return None
    return (height, width) if orientation in QUARTER_TURNS else (width, height)

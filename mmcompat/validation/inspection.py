"""Opening one image or map. The facts found are plain data, so that they can be cached."""

from __future__ import annotations

import hashlib
import io
import os
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from PIL import Image

from mmcompat.data.image_files import decode, size_and_orientation, stated_orientation
from mmcompat.data.loading.label_maps import MapReader, is_plain_grey
from mmcompat.data.table import Unreadable
from mmcompat.findings import Entry
from mmcompat.validation.copies import thumbnail

MOST_PIXELS = 2**27
LARGEST_FILE = 2**31
_END_OF_JPEG = b"\xff\xd9"


class FileFacts(NamedTuple):
    code: str = ""  # of what is wrong, if anything
    note: str = ""
    width: int = 0  # as stored, before any EXIF rotation
    height: int = 0
    orientation: int = 1
    digest: str = ""
    values: Sequence[int] = ()
    converted: bool = False
    channels: int = 3
    depth: str = ""  # 'dark' for 16 bits of which 12 or fewer are used, and 'float' for 32 bits or more
    thumbnail: str = ""
    pillows_orientation: int = 0  # where it may differ from OpenCV's


def inspect_image(path: str) -> FileFacts:
    return _inspect(path, _image_facts)


def inspect_map(path: str, reader: MapReader) -> FileFacts:
    def facts(content: bytes, path: str) -> FileFacts:
        labels = reader.read(content, path, decode)
        found = np.flatnonzero(np.bincount(labels.ravel())) if labels.dtype == np.uint8 else np.unique(labels)
        return FileFacts(
            "", "", labels.shape[1], labels.shape[0], values=found.tolist(), converted=not is_plain_grey(content)
        )

    return _inspect(path, facts)


def inspect_panoptic(path: str) -> FileFacts:
    def facts(content: bytes, path: str) -> FileFacts:
        pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), np.int32)
        ids = pixels[..., 0] | pixels[..., 1] << 8 | pixels[..., 2] << 16
        return FileFacts("", "", ids.shape[1], ids.shape[0], values=np.unique(ids).tolist())

    return _inspect(path, facts)


def _inspect(path: str, facts: Callable[[bytes, str], FileFacts]) -> FileFacts:
    try:
        if not os.path.isfile(path):
            return FileFacts("file-missing")
        if os.path.getsize(path) > LARGEST_FILE:
            return FileFacts("file-too-large", f"it is larger than {LARGEST_FILE // 2**30} GiB")
        with open(path, "rb") as file:
            content = file.read()
        if not content:
            return FileFacts("file-damaged", "it is empty")
        _require_few_pixels(content, path)
        return facts(content, path)
    except Unreadable as error:
        return FileFacts(error.entries[0].code, error.entries[0].note)
    except Exception as error:  # decoders raise many kinds for a bad file
        return FileFacts("file-damaged", "it is cut short" if "truncated" in str(error).lower() else str(error)[:200])


def _require_few_pixels(content: bytes, path: str) -> None:
    try:
        width, height = Image.open(io.BytesIO(content)).size
    except Image.DecompressionBombError:
        width = height = MOST_PIXELS
    except OSError:
        return
    if width * height > MOST_PIXELS:
        raise Unreadable.because(Entry("file-too-large", path, f"it has more than {MOST_PIXELS:,} pixels"))


def _image_facts(content: bytes, path: str) -> FileFacts:
    digest = hashlib.sha1(content).hexdigest()[:20]
    if not content.startswith((b"\xff\xd8", b"\x89PNG")):
        pixels = decode(content)  # what counts is whether training's decoder knows the format
        if pixels is None:
            return FileFacts("file-damaged", f"it is not an image that OpenCV reads: it begins {content[:12]!r}")
        size, orientation = size_and_orientation(content)
        return FileFacts("", "", *size, orientation, digest, **_pixel_facts(pixels))
    # OpenCV fills a cut JPEG with grey and says nothing, so Pillow decodes these.
    image = Image.open(io.BytesIO(content))
    size = image.size
    image.draft(None, (48, 48))  # down to an eighth of the size, which reads the same bytes
    try:
        image.load()
    except OSError:
        if not _lacks_only_its_end_marker(content):
            raise
        image = Image.open(io.BytesIO(content + _END_OF_JPEG))
    if image.format == "PNG" and content[24] == 16:  # bits, of which Pillow drops half
        found = _pixel_facts(decode(content))
    else:
        channels = {"1": 1, "L": 1, "LA": 4, "RGBA": 4}.get(image.mode, 3 + ("transparency" in image.info))
        found = dict(channels=channels, thumbnail=thumbnail(image))
    orientation = size_and_orientation(content)[1]
    return FileFacts("", "", *size, orientation, digest, pillows_orientation=stated_orientation(image), **found)


def _pixel_facts(pixels: np.ndarray) -> dict[str, Any]:
    """As OpenCV decodes them, unchanged."""
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if pixels.itemsize > 2 or pixels.dtype.kind == "f":
        return dict(channels=pixels.shape[2], depth="float")
    colours = pixels[..., 2::-1] if pixels.shape[2] >= 3 else pixels[..., 0]
    is_dark = pixels.itemsize == 2 and 0 < colours.max() < 2**12
    small = thumbnail(Image.fromarray((colours >> 8 * (pixels.itemsize - 1)).astype(np.uint8)))
    return dict(channels=pixels.shape[2], depth="dark" * bool(is_dark), thumbnail=small)


def _lacks_only_its_end_marker(content: bytes) -> bool:
    """Some cameras write such JPEGs. Blocks that are really missing decode as flat grey."""
    image = Image.open(io.BytesIO(content + _END_OF_JPEG))
    if image.format != "JPEG" or image.info.get("progressive") or decode(content) is None:
        return False
    return image.convert("L").getpixel((image.width - 1, image.height - 1)) not in range(127, 130)

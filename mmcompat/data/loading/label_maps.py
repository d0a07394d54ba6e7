"""Semantic maps as labels, however the file stores them."""

from __future__ import annotations

import functools
import hashlib
import io
import os
from typing import IO, Any, Callable, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from mmcompat.data.table import Unreadable
from mmcompat.findings import Entry
from mmcompat.text import first_few

Colour = Sequence[int]
_PNG = b"\x89PNG\r\n\x1a\n"


def is_plain_grey(content: bytes) -> bool:
    return content.startswith(_PNG) and content[24:26] == b"\x08\x00"


class MapReader:
    """Reads one dataset's maps. What a palette means depends on all of them, so it knows their paths."""

    def __init__(
        self, paths: Sequence[str], colours: Mapping[tuple[int, ...], int], prefers_indices: bool = False
    ) -> None:
        self._paths = "\0".join(paths)  # one object, which forked workers share without copying it
        self.key = hashlib.sha1(os.fsencode(self._paths)).hexdigest()
        self.colours = dict(colours)
        self.prefers_indices = prefers_indices  # of coloured palettes, even where those differ from file to file

    def read(self, content: bytes, path: str, decode: Callable[[bytes], Any]) -> np.ndarray:
        """`decode` is OpenCV's unchanged decoding, whose result stands for a plain grey file."""
        if is_plain_grey(content) and not self.colours:
            return _decoded(content, path, decode)
        try:
            image = Image.open(io.BytesIO(content))
            mode, indices = image.mode, np.array(image) if image.mode in ("P", "PA", "1") else None
        except Exception:  # not a format of Pillow's, or damaged: `decode` tells which
            mode, indices = "", None
        if indices is None:
            pixels = _decoded(content, path, decode)
            if mode == "LA" or pixels.ndim == 3 and pixels.shape[2] == 2:
                pixels = pixels[..., 0]
            labels = self._from_pixels(pixels, path)
        elif mode == "1":
            painted = indices.astype(np.uint8) * 255
            labels = self._from_pixels(painted, path) if self._covers([(0,) * 3, (255,) * 3]) else painted // 255
        else:
            labels = self._from_palette(indices if mode == "P" else indices[..., 0], _palette(image), path)
        # Old torch has no uint16, and OpenCV resizes no int64.
        fits_a_byte = labels.dtype == np.uint8 or (labels.min() >= 0 and labels.max() <= 255)
        return np.ascontiguousarray(labels, np.uint8 if fits_a_byte else np.int32)

    def _covers(self, colours: Sequence[Colour]) -> bool:
        return all(tuple(colour) in self.colours for colour in colours)

    def _from_pixels(self, pixels: np.ndarray, path: str) -> np.ndarray:
        one_channel = pixels.ndim == 2
        if not one_channel and not self.colours and (pixels[..., :2] == pixels[..., 1:3]).all():
            return pixels[..., 0]
        if one_channel and (not self.colours or pixels.dtype != np.uint8):
            return pixels
        blue, green, red = (pixels if one_channel else pixels[..., channel] for channel in range(3))
        packed, inverse = np.unique(red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue, False, True)
        found = [(value >> 32, value >> 16 & 0xFFFF, value & 0xFFFF) for value in packed.tolist()]
        if self._covers(found):
            return np.array([self.colours[colour] for colour in found])[inverse].reshape(blue.shape)
        if one_channel:
            return pixels
        raise self._unknown_colours(path, found)

    def _from_palette(self, indices: np.ndarray, palette: np.ndarray, path: str) -> np.ndarray:
        palette = np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
        used = np.flatnonzero(np.bincount(indices.ravel()))
        if self.colours:
            if not self._covers(palette[used].tolist()):
                raise self._unknown_colours(path, palette[used].tolist())
            return np.array([self.colours.get(tuple(colour), 0) for colour in palette.tolist()])[indices]
        if (palette[used] == used[:, None]).all():  # both readings agree
            return indices
        meaning = self.palette_meaning
        if isinstance(meaning, Entry) and self.prefers_indices:
            return indices
        if isinstance(meaning, Entry):
            raise Unreadable.because(meaning)
        is_grey = _is_grey(palette[used])
        return palette[:, 0][indices] if is_grey and meaning != "indices" else indices

    def _unknown_colours(self, path: str, found: Sequence[Colour]) -> Unreadable:
        unknown = ["#" + "".join(f"{part:02x}" for part in c) for c in found if tuple(c) not in self.colours]
        return Unreadable.because(Entry("map-colours", path, f"it has the colours {first_few(unknown, 8)}"))

    def survey_if_needed(self, known: Mapping[str, str]) -> None:
        """Before workers fork, so that they do not each read every header. Validation may have, on all ranks."""
        if self.key in known:
            self.palette_meaning = known[self.key]
        elif any(palette for palette, _ in survey(self._paths.split("\0", 3)[:3])):
            self.palette_meaning  # noqa: B018

    @functools.cached_property
    def palette_meaning(self) -> str | Entry:
        return meaning_of(survey(self._paths.split("\0")))


def survey(paths: Iterable[str]) -> list[tuple[bytes, str]]:
    """Each palette, with the first file that has it. An empty one stands for none."""
    first_with: dict[bytes, str] = {}
    for path in paths:
        palette = _palette_of_file(path)
        first_with.setdefault(b"" if palette is None else palette.tobytes(), path)
    return list(first_with.items())


def meaning_of(surveyed: Iterable[tuple[bytes, str]]) -> str | Entry:
    """'indices', 'greys', 'unknown' where the files cannot be listed, or the disagreement."""
    first_with = dict(reversed(list(surveyed)))
    palettes = {path: np.frombuffer(raw, np.uint8).reshape(-1, 3) for raw, path in reversed(first_with.items()) if raw}
    if not palettes:
        return "unknown"
    if all(map(_is_grey, palettes.values())):
        return "indices" if len(first_with) == 1 else "greys"
    # Writers cut a palette after the last index used, or fill it up with one colour.
    palettes = {path: _without_filling(palette) for path, palette in palettes.items()}
    longest = max(palettes, key=lambda path: len(palettes[path]))
    for path, palette in palettes.items():
        if not np.array_equal(palette, palettes[longest][: len(palette)]):
            return Entry("map-palettes", path, f"its palette is not that of {longest}")
    return "indices"


def _decoded(content: bytes, path: str, decode: Callable[[bytes], Any]) -> np.ndarray:
    pixels = decode(content) if content else None
    if pixels is None:
        raise Unreadable.because(Entry("file-damaged", path, "it cannot be decoded"))
    return pixels


def _palette(image: Image.Image) -> np.ndarray:
    return np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)[:256]


def _palette_of_file(source: str | IO[bytes]) -> np.ndarray | None:
    try:
        with Image.open(source) as image:
            if image.mode not in ("P", "PA"):
                return None
            header = image.palette
            if header is not None and header.rawmode == "RGB":  # PNG's, which needs no decoding
                return np.frombuffer(bytes(header.palette), np.uint8).reshape(-1, 3)
            return _palette(image)
    except Exception:  # a missing or damaged file is named when it is read
        return None


def _is_grey(palette: np.ndarray) -> bool:
    return bool((palette == palette[:, :1]).all())


def _without_filling(palette: np.ndarray) -> np.ndarray:
    differing = np.flatnonzero((palette != palette[-1]).any(1))
    length = differing[-1] + 1 if len(differing) else 0
    return palette[:length] if len(palette) - length > 1 else palette

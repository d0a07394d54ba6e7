"""Finding the same picture in two splits, under any name, also where it was saved again or resized."""

from __future__ import annotations

import base64
from typing import Iterator, NamedTuple, Sequence

import numpy as np
from PIL import Image, ImageOps

from mmcompat.findings import Entry

_SIDE, _CLOSER_SIDE = 8, 32
_MOST_APART = 4  # grey levels, as the root of the mean square
_MOST_APART_IN_A_PIXEL = 10
_FLATTEST = 3
_MOST_OPENED = 300
_AT_ONCE = 2**22


class Fingerprint(NamedTuple):
    path: str
    digest: str
    thumbnail: str


def thumbnail(image: Image.Image) -> str:
    return base64.b64encode(image.convert("L").resize((_SIDE, _SIDE), Image.BOX).tobytes()).decode()  # type: ignore[attr-defined]


def find_copies(trained: Sequence[Fingerprint], evaluated: Sequence[Fingerprint]) -> Iterator[Entry]:
    by_digest = {each.digest: each.path for each in trained}
    for each in evaluated:
        if each.digest in by_digest:
            yield Entry(
                "split-overlap", each.path, f"the same as {by_digest[each.digest]}", image=by_digest[each.digest]
            )
    others = [each for each in evaluated if each.thumbnail and each.digest not in by_digest]
    for path, original in list(_nearest([each for each in trained if each.thumbnail], others))[:_MOST_OPENED]:
        if _look_alike(path, original):
            yield Entry("split-overlap", path, f"a copy of {original}, saved again", image=original)


def _nearest(trained: Sequence[Fingerprint], evaluated: Sequence[Fingerprint]) -> Iterator[tuple[str, str]]:
    if not (trained and evaluated):
        return
    ours, theirs = (
        np.frombuffer(b"".join(base64.b64decode(each.thumbnail) for each in side), np.uint8).reshape(len(side), -1)
        - np.float32(128)
        for side in (evaluated, trained)
    )
    lengths, step = (theirs**2).sum(1) / 2, max(1, _AT_ONCE // len(theirs))
    for start in range(0, len(ours), step):
        for row, place in enumerate((ours[start : start + step] @ theirs.T - lengths).argmax(1), start):
            if ours[row].std() > _FLATTEST and ((ours[row] - theirs[place]) ** 2).mean() < _MOST_APART**2:
                yield evaluated[row].path, trained[place].path


def _look_alike(*paths: str) -> bool:
    """In colour, and closely enough to tell apart two frames of one scene, in which one small object has moved."""
    try:
        images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    except Exception:  # a format that only OpenCV reads
        return False
    side = min(_CLOSER_SIDE, max(1, min(*images[0].size, *images[1].size) // 4))  # JPEG keeps colours coarsely
    first, second = (np.asarray(image.resize((side, side), Image.BILINEAR), np.float32) for image in images)  # type: ignore[attr-defined]
    has_one_shape = abs(images[0].width * images[1].height / (images[1].width * images[0].height) - 1) < 0.03
    apart = np.abs(first - second)
    return bool(
        has_one_shape and (apart**2).mean() < 2 * _MOST_APART**2 and apart.mean(2).max() < _MOST_APART_IN_A_PIXEL
    )

"""An image's size as training sees it."""

from __future__ import annotations

from PIL import Image

EXIF_ORIENTATION = 0x0112
QUARTER_TURNS = (5, 6, 7, 8)


def displayed_size(path: str) -> tuple[int, int] | None:
    """Width and height after EXIF rotation, or None where the file cannot tell."""
    try:
        with Image.open(path) as image:
            turned = image.getexif().get(EXIF_ORIENTATION) in QUARTER_TURNS
            return (image.height, image.width) if turned else image.size
    except Exception:  # Pillow raises many kinds for a bad file, which validation then names
        return None

"""The report as one self-contained HTML page."""

from __future__ import annotations

import io
from pathlib import Path

from PIL import Image, ImageDraw

from mmcompat.data.image_files import size_and_orientation
from mmcompat.findings import Entry
from mmcompat.pages import render
from mmcompat.pictures import data_uri
from mmcompat.validation.report import SIZE_BINS, Report

_THUMBNAIL = 220
_THUMBNAILS_A_FINDING = 6
_PLACES_A_FINDING = 50
_ORIENTED_BY_LABELS = "exif-ignored"


def render_page(report: Report, title: str) -> str:
    size_names = [f"under {side}" for side in SIZE_BINS] + [f"{SIZE_BINS[-1]} and up"]
    return render(
        "check.html",
        report=report,
        title=title,
        size_names=size_names,
        thumbnail=thumbnail,
        thumbnails=_THUMBNAILS_A_FINDING,
        places=_PLACES_A_FINDING,
        zip=zip,
    )


def thumbnail(entry: Entry) -> str | None:
    """The sample's image with the annotation drawn on it, as a data URI."""
    from PIL import ImageOps

    if entry.image is None or entry.code.startswith("file-"):
        return None
    try:
        content = Path(entry.image).read_bytes()
        is_turned = entry.code != _ORIENTED_BY_LABELS and size_and_orientation(content)[1] > 1
        stored = Image.open(io.BytesIO(content))
        image = (ImageOps.exif_transpose(stored) if is_turned else stored).convert("RGB")
    except Exception:  # the report says what is wrong with it
        return None
    scale = _THUMBNAIL / max(image.size)
    margin = _THUMBNAIL // 10  # shows a box that leaves the image
    small = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    canvas = ImageOps.expand(small, margin, "#e8e8e8")

    def placed(values: tuple[float, ...]) -> list[float]:
        return [min(max(value * scale + margin, -1e4), 1e4) for value in values]

    draw = ImageDraw.Draw(canvas)
    if entry.outline and len(entry.outline) >= 6:
        draw.line(placed(entry.outline + entry.outline[:2]), "#00e5ff", 2)
    if entry.box:
        x, y, width, height = entry.box
        left, top, right, bottom = placed((x, y, x + width, y + height))
        draw.rectangle(
            (min(left, right) - 1, min(top, bottom) - 1, max(left, right) + 1, max(top, bottom) + 1), None, "#ff1744", 2
        )
    return data_uri(canvas)

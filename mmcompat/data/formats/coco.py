"""COCO's JSON, for instances or panoptic segments."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator

from mmcompat.data.json_file import load_json, without_garbage_collection
from mmcompat.data.repairs import from_content
from mmcompat.data.table import OtherFormat, Table
from mmcompat.data.values import brief
from mmcompat.findings import Entry


def detect(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".json" and path.name[0] != ".")


def read(path: str, image_folder: str | None = None) -> Table:
    """With the images' folder, file names are matched to the disk and absent sizes are read from it."""
    with without_garbage_collection():
        return from_content(path, _content(path), image_folder)


def category_names(path: str, by_id: bool = False) -> list[str]:
    """In the file's order, or in their ids'."""
    with without_garbage_collection():
        table = from_content(path, dict(images=[], annotations=[], categories=_content(path)["categories"]))
    return table.names_by_id if by_id else table.names_in_file


def _content(source: str) -> dict[str, Any]:
    content = load_json(source)
    if isinstance(content, dict):
        for key in ("annotations", "categories"):  # a test split may have neither
            if content.get(key) is None:
                content[key] = []
        wrong = [key for key in ("images", "annotations", "categories") if not isinstance(content.get(key), list)]
        if not wrong and any(
            isinstance(row, dict) and "caption" in row and "bbox" not in row for row in content["annotations"][:1]
        ):
            raise OtherFormat.because(Entry("captions-file", source))
        if not wrong:
            return content
        found = f"`{wrong[0]}` is {brief(content[wrong[0]])}" if wrong[0] in content else "it has no `images`"
    else:
        found = f"it holds a {type(content).__name__}"
    note = f"{found}; expected COCO's lists `images`, `annotations` and `categories`"
    raise OtherFormat.because(Entry("annotations-unreadable", source, note))

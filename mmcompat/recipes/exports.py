"""Finding the annotation files and images in an exported folder."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import random
import re
from pathlib import Path
from typing import Any, Iterator

from mmcompat.data import formats
from mmcompat.data.paths import folders_holding
from mmcompat.data.table import OtherFormat, Table
from mmcompat.errors import UserError
from mmcompat.text import first_few

_ROLES = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_DEEPEST = 3
_VAL_SHARE = 0.2


@dataclasses.dataclass
class Source:
    table: Table
    images: Path

    @property
    def path(self) -> Path:
        return Path(self.table.source)


def find_sources(folder: Path, named: dict[str, Path], images: Path | None) -> dict[str, Source]:
    """By 'train', 'val' and 'test', of which only the first is sure to be there. `named` settles any of them."""
    tables = {role: formats.format_of(path).read(str(path.resolve())) for role, path in named.items()}
    candidates = (
        {} if "train" in named else dict(_annotation_files(folder, {path.resolve() for path in named.values()}))
    )
    for role, words in _ROLES.items():
        matching = [path for path in candidates if _role_words(path, folder) & set(words.split("|"))]
        if role not in tables and len(matching) > 1:
            raise UserError(
                f"Several files could be the {role} split: {first_few(matching)}. Choose with --{role} FILE."
            )
        if role not in tables and matching:
            tables[role] = candidates.pop(matching[0])
    if "train" not in tables:
        labelled = [*candidates.values()] or [
            tables.pop(role) for role in ("val", "test") if role in tables and role not in named
        ]
        if not labelled:
            raise UserError(
                f"There are no COCO or Pascal VOC annotations in {folder}. Export the dataset as COCO JSON: "
                "Roboflow and CVAT offer that, and LabelMe has a converter. Or name the file with --train."
            )
        if len(labelled) > 1:
            raise UserError(
                f"Which file is for training: {first_few(t.source for t in labelled)}? Choose with --train FILE."
            )
        tables["train"] = labelled[0]
    return {role: Source(table, images or image_folder(table, folder)) for role, table in tables.items()}


def _annotation_files(folder: Path, taken: set[Path]) -> Iterator[tuple[Path, Table]]:
    for directory, each in itertools.product(_folders(folder), formats.FORMATS):
        for path in each.detect(directory):
            with contextlib.suppress(OtherFormat):
                table = None if path.resolve() in taken else each.read(str(path.resolve()))
                if (
                    table
                    and not table.panoptic
                    and any(row["category_id"] is not None for row in table.instances[:100])
                ):
                    yield path, table


def _folders(root: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    yield root
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name) if depth else ():
        if entry.is_dir() and not entry.name.startswith((".", "__MACOSX")) and entry.name != "work_dirs":
            yield from _folders(Path(entry.path), depth - 1)


def _role_words(path: Path, folder: Path) -> set[str]:
    """From the file's name where that has one, and otherwise from its folders'."""
    known = set("|".join(_ROLES.values()).split("|"))
    for part in reversed(path.relative_to(folder).parts):
        if found := set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", part).lower())) & known:
            return found
    return set()


def image_folder(table: Table, root: Path) -> Path:
    """The folder that holds the file's images. Among several, the one beside it or named for its split."""
    root = root.resolve()
    best = folders_holding([image["file_name"] for image in table.images], _folders(root))
    file = Path(table.source)
    if len(best) > 1 and root in file.parents:
        words = _role_words(file, root)
        best = (
            [f for f in best if f == file.parent]
            or [f for f in best if words and _role_words(f, root) == words]
            or best
        )
        # Paths from another machine match by their ending, and so in a folder and in those above it.
        best = best[-1:] if all(folder in (best[-1], *best[-1].parents) for folder in best) else best
    if len(best) != 1:
        example = table.images[0]["file_name"] if table.images else "none"
        found = f"are in each of {first_few(best)}" if best else f"were not found under {root}"
        raise UserError(f"The images of {file}, such as {example}, {found}. Name their folder with --images.")
    return best[0]


def split_off_validation(source: Source) -> dict[str, dict[str, Any]]:
    """The content of a 'train' and a 'val' file. The same input gives the same split."""
    groups: dict[str, list[object]] = {}
    for image in source.table.images:
        # Roboflow's augmented copies of one photograph differ only after '.rf.', and must stay together.
        groups.setdefault(image["file_name"].partition(".rf.")[0], []).append(image["id"])
    labelled = {row["image_id"] for row in source.table.instances}
    order = sorted(name for name, ids in groups.items() if labelled.intersection(ids))
    if len(order) < 2:
        raise UserError(f"{source.path} has too few labelled images to set some aside. Name a split with --val FILE.")
    random.Random(0).shuffle(order)
    held_out = {image for name in order[: max(1, round(_VAL_SHARE * len(order)))] for image in groups[name]}
    content = source.table.content
    return {
        role: dict(
            content,
            images=[image for image in content["images"] if (image["id"] in held_out) == is_val],
            annotations=[row for row in content["annotations"] if (row["image_id"] in held_out) == is_val],
        )
        for role, is_val in (("train", False), ("val", True))
    }

"""Finding the annotation files and images in an exported folder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import re
from pathlib import Path, PureWindowsPath
from typing import Any, Container, Iterator, Mapping

from mmcompat.data import formats
from mmcompat.data.classes import name_key, used_class_names
from mmcompat.data.formats.by_image import files_in, text_of
from mmcompat.data.paths import folders_holding, loosely
from mmcompat.data.table import OtherFormat, Table
from mmcompat.errors import UserError
from mmcompat.log import say
from mmcompat.text import first_few

_ROLES = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_DEEPEST = 4
_VAL_SHARE = 0.2


@dataclasses.dataclass
class Source:
    table: Table
    images: Path

    @property
    def path(self) -> Path:
        return Path(self.table.source)

    @property
    def is_coco(self) -> bool:
        return formats.format_of(self.path) is formats.coco


def find_sources(folder: Path, named: dict[str, Path], images: Path | None) -> dict[str, Source]:
    """By 'train', 'val' and 'test', of which only the first is sure to be there. `named` settles any of them."""
    tables = {role: _read(formats.format_of(path), path, images) for role, path in named.items()}
    candidates = {} if "train" in named else _annotation_files(folder, {p.resolve() for p in named.values()}, images)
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
                f"{folder} has no annotations as COCO, YOLO, Pascal VOC, LabelMe or instance masks in PNG. "
                "Export the dataset in one of those, or name its file or folder of labels with --train."
            )
        if len(labelled) > 1:
            raise UserError(
                f"Which file is for training: {first_few(t.source for t in labelled)}? Choose with --train FILE."
            )
        tables["train"] = labelled[0]
    sources = {role: Source(table, images or image_folder(table, folder)) for role, table in tables.items()}
    return sources if len(sources) > 1 or named else _by_lists(sources["train"], folder)


def _annotation_files(folder: Path, taken: set[Path], images: Path | None) -> dict[Path, Table]:
    found, folders = {}, list(_folders(folder))
    for each in formats.FORMATS:
        for path in (path for directory in folders for path in each.detect(directory) if path.resolve() not in taken):
            with contextlib.suppress(OtherFormat):
                table = _read(each, path, images)
                is_labelled = any(row["category_id"] is not None for row in table.instances[:100])
                if (is_labelled or (path.is_dir() and not table.instances and table.entries)) and not table.panoptic:
                    found[path] = table
        if found:
            break
    return found


def _read(format: formats.Format, path: Path, images: Path | None) -> Table:
    return format.read(str(path.resolve()), str(images) if images and path.is_dir() else None)


def _by_lists(source: Source, folder: Path) -> dict[str, Source]:
    """One folder of labels may come with files that list each split's images, such as `train.txt`."""
    ids_of: dict[str, set[object]] = {}
    for image in source.table.images:
        ids_of.setdefault(loosely(Path(image["file_name"]).stem), set()).add(image["id"])
    listed: dict[str, set[object]] = {}
    for path in (path for each in _folders(folder) for path in files_in(each, [".txt"]) if source.path.is_dir()):
        for role in (role for role, words in _ROLES.items() if re.fullmatch(f"(?i)(autosplit_)?({words})", path.stem)):
            names = [PureWindowsPath(loosely(line.strip())) for line in text_of(path).splitlines()]
            ids = set().union(*(ids_of.get(name.name) or ids_of.get(name.stem, ()) for name in names))
            listed[role] = max(listed.get(role, set()), ids, key=len)
    if not (listed.get("train") and listed.get("val")):
        return dict(train=source)
    if left_out := len(source.table.images) - len(set().union(*listed.values())):
        say(f"{left_out:,} images are in no split's list, and are left out")
    return {
        role: Source(dataclasses.replace(source.table, content=_part(source.table, ids)), source.images)
        for role, ids in listed.items()
        if ids
    }


def _part(table: Table, ids: Container[object]) -> dict[str, Any]:
    rows = [row for row in table.content["annotations"] if row["image_id"] in ids]
    return dict(table.content, images=[image for image in table.images if image["id"] in ids], annotations=rows)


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
    if table.image_folder and folders_holding([row["file_name"] for row in table.images], [Path(table.image_folder)]):
        return Path(table.image_folder)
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
    others = {image["id"] for image in source.table.images} - held_out
    return dict(train=_part(source.table, others), val=_part(source.table, held_out))


def classes_of(sources: Mapping[str, Source]) -> tuple[str, ...]:
    """Those that have annotations, in the training split's order and spelling."""
    classes: dict[str, str] = {}
    for source in (sources["train"], *sources.values()):
        for name in used_class_names(source.table):
            classes.setdefault(name_key(name), name)
    return tuple(classes.values())

"""Labels by name: label i is the config's i-th class, whatever the file's order or ids."""

from __future__ import annotations

import collections
import difflib
import re
import unicodedata
from typing import Any, Iterable, Sequence

from mmcompat.data.table import Row, Table
from mmcompat.text import first_few


def name_key(name: object) -> str:
    """A name without its case, surrounding space and Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", str(name)).casefold()).strip(" \t\r\n\ufeff")


def misspelling_of(name: str, candidates: Iterable[str]) -> str | None:
    """Names that differ in their digits alone, such as 'type1' and 'type2', are different classes."""
    letters = re.sub(r"\d", "", name_key(name))
    by_key = {name_key(other): other for other in candidates if re.sub(r"\d", "", name_key(other)) != letters}
    nearest = difflib.get_close_matches(name_key(name), by_key, n=1, cutoff=0.8)
    return by_key[nearest[0]] if nearest else None


def choose_classes(table: Table, classes: Sequence[str]) -> None:
    """Set `table.category_ids`, merging categories of one name and adding those that the file lacks."""
    uses = collections.Counter(row["category_id"] for row in table.instances)
    matches = _matches(table, classes, uses)
    merged_into: dict[Any, Any] = {}
    chosen: list[Row] = []
    for name, rows in zip(classes, matches):
        used = [row for row in rows if uses[row["id"]]]
        parents = {name_key(row.get("supercategory") or "") for row in used}
        if len(parents - {"", "none"}) > 1:
            table.file_entry("class-ambiguous", f"{name!r} is used under the supercategories {sorted(parents)}")
        category = (used or rows or [_new_category(table, name, chosen)])[0]
        merged_into.update({row["id"]: category["id"] for row in rows if row is not category})
        table.repaired("class-names", f"{category['name']!r} as {name!r}", int(category["name"] != str(name)))
        table.repaired("classes-merged", repr(name), max(0, len(rows) - 1))
        chosen.append(category)

    claimed = {row["id"] for rows in matches for row in rows}
    others = [row for row in table.categories if row["id"] not in claimed]
    absent = [name for name, rows in zip(classes, matches) if not any(uses[row["id"]] for row in rows)]
    _report_unknown(table, absent, [row["name"] for row in others if uses[row["id"]]], len(absent) == len(classes))

    place = {row["id"]: index for index, row in enumerate(table.categories)}
    order = [place[row["id"]] for row in chosen if row["id"] in place]
    table.repaired("classes-reordered", count=sum(a != b for a, b in zip(order, sorted(order))))
    if any(uses[old] for old in merged_into):
        for row in table.instances:
            row["category_id"] = merged_into.get(row["category_id"], row["category_id"])
    table.category_ids = [row["id"] for row in chosen]
    # Panoptic loaders and metrics go by the whole list, so there the other categories become void.
    in_files_order = sorted(chosen + others, key=lambda row: place.get(row["id"], len(place)))
    table.content["categories"] = chosen if table.panoptic else in_files_order
    if table.panoptic:
        kept = set(table.category_ids)
        for row in table.content["annotations"]:
            row["void_ids"] = [part["id"] for part in row["segments_info"] if part["category_id"] not in kept]
            row["segments_info"] = [part for part in row["segments_info"] if part["category_id"] in kept]


def _matches(table: Table, classes: Sequence[str], uses: collections.Counter[Any]) -> list[list[Row]]:
    categories: dict[str, list[Row]] = collections.defaultdict(list)
    for row in table.categories:
        categories[name_key(row["name"])].append(row)
    labels: dict[str, list[int]] = collections.defaultdict(list)
    for label, name in enumerate(classes):
        labels[name_key(name)].append(label)

    matches: list[list[Row]] = [[] for _ in classes]
    for key, alike in labels.items():
        if len(alike) == 1:
            matches[alike[0]] = categories[key]
            continue
        # The config tells these classes apart, so only exact names count, and a repeated one goes by its turn.
        for name in dict.fromkeys(str(classes[label]) for label in alike):
            turns = [label for label in alike if str(classes[label]) == name]
            rows = [row for row in categories[key] if row["name"] == name]
            if len(turns) > 1 and len(rows) not in (0, len(turns)):
                table.file_entry("class-ambiguous", f"the config lists {name!r} {len(turns)} times")
            for turn, label in enumerate(turns):
                matches[label] = rows if len(turns) == 1 else rows[turn : turn + 1]
        names = [str(classes[label]) for label in alike]
        for row in categories[key]:
            if uses[row["id"]] and row["name"] not in names:
                table.file_entry("class-ambiguous", f"the category {row['name']!r} could be any of {names}")
    return matches


def _report_unknown(table: Table, absent: list[str], unclaimed: list[str], nothing_matches: bool) -> None:
    """A class may be absent from one file. It is a mistake when nothing matches, or something nearly does."""
    if nothing_matches and unclaimed:
        note = f"the config has {first_few(map(repr, absent))}; the file has {first_few(map(repr, unclaimed), 20)}"
        table.file_entry("class-unknown", note)
        return
    declared = {name_key(name) for name in table.names_in_file}
    for name in absent:
        nearest = None if name_key(name) in declared else misspelling_of(name, unclaimed)
        if nearest:
            table.file_entry("class-unknown", f"the config has {name!r}; did you mean the file's {nearest!r}?")


def _new_category(table: Table, name: str, chosen: list[Row]) -> Row:
    ids = [row["id"] for row in table.categories + chosen]
    new_id = f"absent {len(chosen)}" if ids and isinstance(ids[0], str) else max(ids, default=0) + 1
    return dict(id=new_id, name=str(name), isthing=int(not chosen or chosen[-1].get("isthing", 1)))


def used_class_names(table: Table) -> list[str]:
    """The classes that a config for this file would list."""
    used = {row["category_id"] for row in table.instances}
    names: dict[str, str] = {}
    for row in table.categories:
        if row["id"] in used:
            names.setdefault(name_key(row["name"]), row["name"].strip())
    return list(names.values())


def stock_order(names_in_file: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The class of each label as stock mmdet numbers them: the file's order, by exact name."""
    return [name for name in names_in_file if name in classes]

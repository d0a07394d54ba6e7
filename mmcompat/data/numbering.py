"""What the labels of a dataset class that we do not know really stand for."""

from __future__ import annotations

import collections
from typing import Any, Iterable, Sequence

from mmcompat.data.classes import name_key
from mmcompat.data.table import Row, Table
from mmcompat.data.values import id_key, numbers
from mmcompat.interfaces import Instance


def order_of_labels(
    table: Table, classes: Sequence[str], yielded: Iterable[tuple[Any, Sequence[Instance]]]
) -> list[str]:
    """`classes` in the order that fits the labels yielded for the file's images, by their ids.

    Such a class counts as the config does, as the file does, or by category id. Where none of these fits, it has a
    scheme of its own, and the config's order stands.
    """
    orders = [list(classes)]
    for names in (table.names_in_file, table.names_by_id):
        place = {key: index for index, key in enumerate(map(name_key, names))}
        orders.append(sorted(classes, key=lambda name: place.get(name_key(name), len(place))))
    if orders[0] == orders[1] == orders[2]:
        return orders[0]
    categories = {row["id"]: name_key(row["name"]) for row in table.categories}
    rows = collections.defaultdict(list)
    for row in table.instances:
        rows[id_key(row["image_id"])].append(row)
    seen: set[tuple[int, str | None]] = set()
    for image_id, instances in yielded:
        seen.update(
            (label, categories.get(row["category_id"])) for label, row in _paired(instances, rows[id_key(image_id)])
        )
        if len(seen) >= len(classes):
            break
    fitting = (order for order in orders if seen <= set(enumerate(map(name_key, order))))
    return next(fitting, orders[0])


def _paired(instances: Sequence[Instance], rows: Sequence[Row]) -> Iterable[tuple[int, Row]]:
    by_corners = collections.defaultdict(list)
    for row in rows:
        box = numbers(row.get("bbox"))
        if box and len(box) == 4:
            by_corners[tuple(map(round, (box[0], box[1], box[0] + box[2], box[1] + box[3])))].append(row)
    found = [(instance.label, by_corners.get(tuple(map(round, instance.box)), ())) for instance in instances]
    pairs = [(label, alike[0]) for label, alike in found if len(alike) == 1]
    if pairs or len(instances) != len(rows):
        return pairs
    return [(instance.label, row) for instance, row in zip(instances, rows)]  # boxes in another convention

"""The drawn dataset in the other formats that shipped configs read."""

from __future__ import annotations

import json
import pickle
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from devtools.installed import LINE
from mmcompat.interfaces import Split


def _images(split: Split) -> Iterator[tuple[Any, list[Any]]]:
    coco = json.loads(Path(split.annotations).read_text())
    for image in coco["images"]:
        yield image, [row for row in coco["annotations"] if row["image_id"] == image["id"]]


def _write(split: Split, suffix: str, content: str | bytes) -> str:
    path = Path(split.annotations).with_suffix(suffix)
    if not path.exists():
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def voc(split: Split, classes: tuple[str, ...]) -> tuple[str, str]:
    """The list and the root. WIDER FACE's layout is the same."""
    root = Path(split.images + "-VOC2007")
    if not root.exists():
        (root / "Annotations").mkdir(parents=True)
        (root / "JPEGImages").symlink_to(split.images)
        for image, rows in _images(split):
            objects = ""
            for row in rows:
                x, y, w, h = row["bbox"]
                corners = "".join(
                    f"<{t}>{v:.0f}</{t}>" for t, v in dict(xmin=x, ymin=y, xmax=x + w, ymax=y + h).items()
                )
                objects += f"<object><name>{classes[row['category_id'] - 1]}</name><bndbox>{corners}</bndbox></object>"
            size = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
            text = f"<annotation><folder>JPEGImages</folder>{size}{objects}</annotation>"
            (root / f"Annotations/{image['id']}.xml").write_text(text)
    return _write(split, ".txt", "\n".join(str(image["id"]) for image, _ in _images(split))), f"{root}/"


def proposals(split: Split) -> str:
    table = {}
    for image, rows in _images(split):
        boxes = np.array([row["bbox"] for row in rows], np.float32)
        boxes[:, 2:] += boxes[:, :2]
        name = f"{Path(split.images).name}/{image['file_name']}"
        table[name] = dict(bboxes=np.concatenate([boxes, boxes / 2]), scores=np.ones(2 * len(boxes), np.float32))
    return _write(split, ".proposals.pkl", pickle.dumps([v["bboxes"] for v in table.values()] if LINE == 2 else table))


def crowdhuman(split: Split) -> str:
    lines = []
    for image, rows in _images(split):
        boxes = [dict(tag="person", fbox=row["bbox"], hbox=row["bbox"], vbox=row["bbox"], extra={}) for row in rows]
        lines.append(json.dumps(dict(ID=str(image["id"]), gtboxes=boxes)))
    return _write(split, ".odgt", "\n".join(lines))


def class_list(split: Split, classes: tuple[str, ...]) -> str:
    return _write(split, ".classes.txt", "\n".join(classes))


def open_images(split: Split, classes: tuple[str, ...]) -> dict[str, str]:
    boxes, present, metas = ["header"], ["header"], []
    for image, rows in _images(split):
        metas.append(dict(filename=image["file_name"], ori_shape=(image["height"], image["width"], 3)))
        for row in rows:
            x, y, w, h = (value / image["width"] for value in row["bbox"])
            present.append(f"{image['id']},drawn,{classes[row['category_id'] - 1]},1")
            boxes.append(f"{present[-1]},{x},{x + w},{y},{y + h},0,0,0,0,0")
    tree = dict(LabelName="all", Subcategory=[dict(LabelName=name) for name in classes])
    return dict(
        ann_file=_write(split, ".boxes.csv", "\n".join(boxes)),
        image_level_ann_file=_write(split, ".present.csv", "\n".join(present)),
        label_file=_write(split, ".labels.csv", "\n".join(f"{name},{name}" for name in classes)),
        hierarchy_file=_write(split, ".tree.json", json.dumps(tree)),
        meta_file=_write(split, ".metas.pkl", pickle.dumps(metas)),
    )

"""The drawn dataset in the other formats that shipped configs read."""

from __future__ import annotations

import io
import itertools
import json
import pickle
import shutil
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from PIL import Image, ImageDraw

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


def dota(split: Split, classes: tuple[str, ...]) -> str:
    """A folder of PNG images, each with a text file of its rotated boxes."""
    import cv2

    folder = Path(split.annotations).with_suffix(".dota")
    for image, rows in () if folder.exists() else _images(split):
        folder.mkdir(exist_ok=True)
        Image.open(Path(split.images, image["file_name"])).save(folder / f"{image['id']}.png")
        outlines = [np.array(row["segmentation"][0], np.float32).reshape(-1, 2) for row in rows]
        boxes = [" ".join(map(str, cv2.boxPoints(cv2.minAreaRect(each)).ravel())) for each in outlines]
        lines = [f"{box} {classes[row['category_id'] - 1]} 0\n" for box, row in zip(boxes, rows)]
        (folder / f"{image['id']}.txt").write_text("".join(lines))
    return str(folder)


def labelled_images(split: Split, classes: int = 3) -> str:
    """Which take turns."""
    lines = [f"{image['file_name']} {image['id'] % classes}\n" for image, _ in _images(split)]
    return _write(split, f".{classes}labels.txt", "".join(lines))


def keypoints(split: Split, count: int) -> str:
    """Spread over each object's box."""
    coco, chance = json.loads(Path(split.annotations).read_text()), np.random.RandomState(0)
    for row in coco["annotations"]:
        points = np.c_[row["bbox"][:2] + chance.rand(count, 2) * row["bbox"][2:], np.full(count, 2)]
        row.update(category_id=1, num_keypoints=count, keypoints=points.ravel().tolist())
    coco["categories"] = [dict(id=1, name="person", supercategory="person")]
    return _write(split, f".{count}keypoints.json", json.dumps(coco))


def hands(split: Split) -> dict[str, str]:
    """InterHand's three files. The camera is as far as its focal length, so a joint's pixel is about its place."""
    coco, joints = json.loads(Path(keypoints(split, 42)).read_text()), {}
    for image in coco["images"]:
        image.update(capture=0, camera="a", frame_idx=image["id"])
    for row in reversed(coco["annotations"]):
        row.update(joint_valid=[1] * 42, hand_type="interacting", hand_type_valid=1)
        joints[row["image_id"]] = dict(world_coord=np.reshape(row["keypoints"], (-1, 3)).tolist())
    camera = dict(campos=[0, 0, -1000], camrot=np.eye(3).tolist(), focal=[1000, 1000], princpt=[0, 0])
    cameras = {0: {key: dict(a=value) for key, value in camera.items()}}
    contents = dict(ann_file=coco, camera_param_file=cameras, joint_file={0: joints})
    return {key: _write(split, f".{key}.json", json.dumps(content)) for key, content in contents.items()}


def words(split: Split, classes: tuple[str, ...]) -> str:
    """In mmocr's format, where each object's box holds its class's name."""

    def word(row: Any) -> dict[str, Any]:
        left, top, right, bottom = box = np.cumsum(np.reshape(row["bbox"], (2, 2)), 0).ravel().tolist()
        polygon = [left, top, right, top, right, bottom, left, bottom]
        return dict(polygon=polygon, bbox=box, bbox_label=0, ignore=False, text=classes[row["category_id"] - 1])

    listed = [
        dict(img_path=image["file_name"], height=image["height"], width=image["width"], instances=[*map(word, rows)])
        for image, rows in _images(split)
    ]
    one_each = [dict(row, instances=row["instances"][:1]) for row in listed]
    _write(split, ".word.json", json.dumps(dict(metainfo={}, data_list=one_each)))
    return _write(split, ".words.json", json.dumps(dict(metainfo={}, data_list=listed)))


def receipts(split: Split, classes: tuple[str, ...]) -> str:
    """Those words, as WildReceipt has them."""
    lines = []
    for image in json.loads(Path(words(split, classes)).read_text())["data_list"]:
        boxes = [
            dict(box=row["polygon"], text=row["text"], label=1 + classes.index(row["text"]))
            for row in image["instances"]
        ]
        lines.append(json.dumps(dict(image, file_name=image["img_path"], annotations=boxes)))
    return _write(split, ".receipts.txt", "\n".join(lines))


def grounding(split: Split, classes: tuple[str, ...]) -> dict[str, str]:
    """ODVG's two files."""
    lines = []
    for image, rows in _images(split):
        corners = [np.cumsum(np.reshape(row["bbox"], (2, 2)), 0).ravel().tolist() for row in rows]
        instances = [dict(bbox=box, label=row["category_id"] - 1) for box, row in zip(corners, rows)]
        lines.append(json.dumps(dict(image, filename=image["file_name"], detection=dict(instances=instances))))
    names = _write(split, ".odvg-names.json", json.dumps(dict(enumerate(classes))))
    return dict(ann_file=_write(split, ".odvg.json", "\n".join(lines)), label_map_file=names)


def lvis(split: Split) -> str:
    coco = json.loads(Path(split.annotations).read_text())
    for image in coco["images"]:
        image.update(coco_url=image["file_name"], neg_category_ids=[], not_exhaustive_category_ids=[])
    for category, frequency in zip(coco["categories"], "rcf"):
        category.update(frequency=frequency, image_count=len(coco["images"]))
    return _write(split, ".lvis.json", json.dumps(coco))


def panoptic(split: Split) -> tuple[str, str]:
    """The file and the maps' folder. What no object covers is the one stuff class."""
    coco, folder = json.loads(Path(split.annotations).read_text()), Path(split.annotations).with_suffix(".panoptic")
    folder.mkdir(exist_ok=True)
    categories = [*(dict(row, isthing=1) for row in coco["categories"]), dict(id=9, name="ground", isthing=0)]
    annotations = []
    for image, rows in _images(split):
        ids, name = Image.new("RGB", (image["width"], image["height"]), (1, 0, 0)), f"{image['id']}.png"
        for number, row in enumerate(rows, 2):
            ImageDraw.Draw(ids).polygon(row["segmentation"][0], fill=(number, 0, 0))
        ids.save(folder / name)
        areas, ground = ids.histogram(), dict(category_id=9, bbox=[0, 0, *ids.size])
        segments = [
            dict(id=number, category_id=row["category_id"], bbox=row["bbox"], area=areas[number], iscrowd=0)
            for number, row in enumerate([ground, *rows], 1)
        ]
        annotations.append(dict(image_id=image["id"], file_name=name, segments_info=segments))
    content = dict(coco, categories=categories, annotations=annotations)
    return _write(split, ".panoptic.json", json.dumps(content)), str(folder)


def videos(split: Split) -> str:
    """Each image stands still for three frames."""
    coco, images, annotations = json.loads(Path(split.annotations).read_text()), [], []
    for (image, rows), frame in itertools.product(_images(split), range(3)):
        name = Path(f"video{image['id']}", "img1", f"{frame + 1:06}.jpg")
        (split.images / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(split.images, image["file_name"]), split.images / name)
        places = dict(id=3 * image["id"] + frame, video_id=image["id"], frame_id=frame, mot_frame_id=frame + 1)
        images.append(dict(image, file_name=str(name), **places))
        for row in rows:
            ids = dict(id=3 * row["id"] + frame, image_id=places["id"], instance_id=row["id"])
            annotations.append(dict(row, **ids, visibility=1.0, mot_conf=1.0))
    return _write(split, ".videos.json", json.dumps(dict(coco, images=images, annotations=annotations)))


def motion(split: Split, frames: int = 900) -> dict[str, str]:
    """One person's random poses before one camera, as Human3.6M has them."""
    points = np.random.RandomState(0).rand(frames, 17, 3) + [0, 0, 4]
    seen, visible, content = 500 + 1000 * points[..., :2] / points[..., 2:], np.ones((frames, 17, 1)), io.BytesIO()
    names = [f"S1_Walking.1_{frame:06}.jpg" for frame in range(frames)]
    np.savez(
        content,
        imgname=names,
        S=np.c_[points, visible],
        part=np.c_[seen, visible],
        center=seen.mean(1),
        scale=np.ones(frames),
    )
    camera = dict(R=np.eye(3), T=np.zeros((3, 1)), c=np.full((2, 1), 500.0), f=np.full((2, 1), 1000.0), w=1000, h=1000)
    cameras = pickle.dumps({("S1", "1"): dict(camera, k=np.zeros((3, 1)), p=np.zeros((2, 1)))})
    return dict(
        ann_file=_write(split, ".npz", content.getvalue()), camera_param_file=_write(split, ".cameras.pkl", cameras)
    )

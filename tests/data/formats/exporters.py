"""One drawn dataset, saved as the labelling tools save it. Each function takes the splits and a folder."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.coco import COCO

COLOURS = [(128, 0, 0), (0, 128, 0), (0, 0, 128)]


def images_of(split, prefix=""):
    """Each one's new stem, its file, its size, and its objects' labels, rows and masks."""
    coco = COCO(split.annotations)
    for id, image in coco.imgs.items():
        objects = [
            (sorted(coco.cats).index(row["category_id"]), row, coco.annToMask(row)) for row in coco.imgToAnns[id]
        ]
        yield f"{prefix}{id}", Path(split.images, image["file_name"]), (image["width"], image["height"]), objects


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copy(content, path)
    elif isinstance(content, str):
        path.write_bytes(content.encode())
    else:
        content.save(path)


def yolo_split(split, images, labels, polygons, prefix="", line_end="\n"):
    for stem, file, size, objects in images_of(split, prefix):
        lines = []
        for label, row, _ in objects:
            x, y, width, height = row["bbox"]
            values = row["segmentation"][0] if polygons else [x + width / 2, y + height / 2, width, height]
            lines.append(" ".join([str(label), *(f"{v / size[i % 2]:.6f}" for i, v in enumerate(values))]))
        put(images / f"{stem}.jpg", file)
        put(labels / f"{stem}.txt", line_end.join(lines))


def ultralytics(data, folder):
    for name in ("train", "val"):
        yolo_split(getattr(data, name), folder / "images" / name, folder / "labels" / name, True)
    names = "".join(f"  {label}: {name}\n" for label, name in enumerate(data.classes))
    put(folder / "shapes.yaml", f"path: ../datasets/shapes\ntrain: images/train\nval: images/val\nnames:\n{names}")


def roboflow_yolo(data, folder):
    for name, split in (("train", data.train), ("valid", data.val)):
        yolo_split(split, folder / name / "images", folder / name / "labels", False)
    put(folder / "data.yaml", f"train: ../train/images\nnc: 3\nnames: {list(data.classes)}\n")
    put(folder / "README.roboflow.txt", "shapes - v1")


def cvat_yolo(data, folder):
    for name, split in (("Train", data.train), ("Validation", data.val)):
        yolo_split(split, *[folder / f"obj_{name}_data"] * 2, False)
    put(folder / "obj.names", "\n".join(data.classes))


def listed_yolo_from_windows(data, folder):
    for name in ("train", "val"):
        yolo_split(getattr(data, name), folder / "images", folder / "labels", True, name, "\r\n\r\n")
        stems = [stem for stem, *_ in images_of(getattr(data, name), name)]
        put(folder / f"{name}.txt", "".join(f"D:\\data\\images\\{stem}.jpg\r\n" for stem in stems))
    put(folder / "classes.txt", "\ufeff" + "\r\n".join(data.classes) + "\r\n\r\n")
    put(folder / "labels/._train1.txt", "\0\5\26")


def voc_split(data, split, images, labels, prefix=""):
    for stem, file, size, objects in images_of(split, prefix):
        text = "<annotation><size><width>{}</width><height>{}</height></size>".format(*size)
        for label, row, _ in objects:
            x, y, width, height = row["bbox"]
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
            text += f"<object><name>{data.classes[label]}</name><bndbox>{box}</bndbox></object>"
        put(images / f"{stem}.png", Image.open(file))
        put(labels / f"{stem}.xml", text + "</annotation>")


def roboflow_voc(data, folder):
    for name, split in (("train", data.train), ("valid", data.val)):
        voc_split(data, split, folder / name, folder / name)


def cvat_voc(data, folder):
    for name in ("train", "val"):
        voc_split(data, getattr(data, name), folder / "JPEGImages", folder / "Annotations", name)
        stems = [stem for stem, *_ in images_of(getattr(data, name), name)]
        put(folder / f"ImageSets/Main/{name}.txt", "\n".join(stems))


def labelme(data, folder):
    for name in ("train", "val"):
        for stem, file, size, objects in images_of(getattr(data, name)):
            shapes = [dict(label="tip", points=[[3, 4]], shape_type="point")]
            for place, (label, row, mask) in enumerate(objects):
                shape = dict(points=np.reshape(row["segmentation"][0], (-1, 2)).tolist(), shape_type="polygon")
                if place == 1:
                    Image.fromarray(mask[2:, 1:]).save(encoded := io.BytesIO(), "PNG")
                    shape = dict(
                        points=[[1, 2], size], shape_type="mask", mask=base64.b64encode(encoded.getvalue()).decode()
                    )
                shapes.append(dict(shape, label=data.classes[label], group_id=None))
            content = dict(shapes=shapes, imagePath=f"..\\old\\{stem}.jpg", imageWidth=size[0], imageHeight=size[1])
            put(folder / name / f"{stem}.jpg", file)
            put(folder / name / f"{stem}.json", json.dumps(content))


def cvat_masks(data, folder):
    for name in ("train", "val"):
        for stem, file, size, objects in images_of(getattr(data, name)):
            instances, classes = np.zeros((2, *size[::-1], 3), np.uint8)
            for place, (label, _, mask) in enumerate(objects, 1):
                instances[mask > 0], classes[mask > 0] = (0, place, 9), COLOURS[label]
            put(folder / name / f"JPEGImages/{stem}.jpg", file)
            put(folder / name / f"SegmentationObject/{stem}.png", Image.fromarray(instances))
            put(folder / name / f"SegmentationClass/{stem}.png", Image.fromarray(classes))
        rows = [f"{each}:{','.join(map(str, colour))}::" for each, colour in zip(data.classes, COLOURS)]
        put(folder / name / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", "background:0,0,0::", *rows]))


def labelme_masks(data, folder):
    for name in ("train", "val"):
        for stem, file, size, objects in images_of(getattr(data, name)):
            instances, classes = np.zeros((2, *size[::-1]), np.uint8)
            for place, (label, _, mask) in enumerate(objects, 1):
                instances[mask > 0], classes[mask > 0] = place, label + 1
            put(folder / name / f"JPEGImages/{stem}.jpg", file)
            put(folder / name / f"SegmentationObject/{stem}.png", Image.fromarray(instances))
            painted = Image.fromarray(classes)
            painted.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
            put(folder / name / f"SegmentationClass/{stem}.png", painted)
        put(folder / name / "class_names.txt", "\n".join(["_background_", *data.classes]))


def numbered_masks(data, folder, largest=255):
    for name in ("train", "val"):
        for stem, file, size, objects in images_of(getattr(data, name)):
            values = np.zeros(size[::-1], np.uint8)
            for place, (*_, mask) in enumerate(objects, 1):
                values[mask > 0] = min(place, largest)
            put(folder / "images" / name / f"{stem}.jpg", file)
            put(folder / "masks" / name / f"{stem}_mask.png", Image.fromarray(values))


WITH_MASKS = [ultralytics, listed_yolo_from_windows, labelme, cvat_masks, labelme_masks, numbered_masks]
WITH_BOXES = [roboflow_yolo, cvat_yolo, roboflow_voc, cvat_voc]

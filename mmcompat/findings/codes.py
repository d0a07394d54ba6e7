"""Every finding code. A code's name and meaning never change."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Severity(enum.IntEnum):
    NOTE = 0  # one right reading, which is used
    WARNING = 1
    ERROR = 2  # the run would crash or learn something wrong

    @property
    def word(self) -> str:
        return self.name.lower()


class Code(NamedTuple):
    severity: Severity
    title: str
    fix: str = ""


def _error(title: str, fix: str) -> Code:
    return Code(Severity.ERROR, title, fix)


def _warning(title: str, fix: str) -> Code:
    return Code(Severity.WARNING, title, fix)


def _note(title: str) -> Code:
    return Code(Severity.NOTE, title)


_EXPORT_AGAIN = "Export the annotations again."
CODES = {
    # The config against the data
    "class-unknown": _error(
        "a class of the config matches no category of the file",
        "Name the file's categories in the dataset's `classes` (2.x) or `metainfo=dict(classes=...)` (3.x).",
    ),
    "class-ambiguous": _error(
        "a class name could mean several things", "Rename the categories or classes so that each name is unique."
    ),
    "class-lists-differ": _error(
        "datasets of one run have different class lists", "Give every split the same classes, in the same order."
    ),
    "class-order": _error("stuff classes come before thing classes", "List all things first, then the stuff."),
    "class-empty": _warning("a class has no training instance", "Add examples of it, or remove it from the config."),
    "num-classes": _error("a head's num_classes is not the number of classes", "Set num_classes in every head."),
    "targets-not-loaded": _error(
        "the model trains on masks or maps that the pipeline does not load",
        "Set with_mask or with_seg in LoadAnnotations and name the maps' folder, or use a model without that head.",
    ),
    "no-instances": _error(
        "a split has nothing to train on or to score", "Check the annotation file, the class names and the filters."
    ),
    "metric-mismatch": _error(
        "the evaluator's annotation file does not list the images of its dataset", "Give both the same `ann_file`."
    ),
    "dataset-unbuildable": _error("the dataset cannot be built", "Correct the dataset's part of the config."),
    "not-checked": _warning("a part of the job could not be checked", "Look at it by other means."),
    # The config by itself
    "classes-string": _error("`classes` is one string", "A tuple of one name needs its comma: classes=('name',)."),
    "classes-misplaced": _error(
        "class names stand where nothing reads them",
        "Put `classes=...` (2.x), or `metainfo=dict(classes=...)` in lower case (3.x), on the innermost dataset.",
    ),
    "files-listed": _error(
        "`ann_file` is a list, which mmdet 3.x does not take",
        "Give each file a dataset of its own, in dict(type='ConcatDataset', datasets=[...]).",
    ),
    "splits-differ": _error(
        "training and evaluation prepare pixels differently",
        "Give every pipeline the same normalisation and channel order.",
    ),
    "setting-unused": _warning("a setting has no effect", "Correct its name or its place, or remove it."),
    "pipeline-unused": _warning(
        "a pipeline is not the one that its dataset uses",
        "A variable changes nothing by itself. Assign it too, as in dataset=dict(pipeline=...).",
    ),
    "schedule-misfit": _warning("the schedule does not fit the length of the run", "Change them together."),
    "no-steps": _error(
        "training would take no step, or never finish an epoch", "Correct the loader or the run's length."
    ),
    # What the job does with its data
    "labels-left-behind": _error(
        "a transform leaves labels away from their objects",
        "Load annotations before any resize, crop or flip. A transform has to move all labels with the pixels.",
    ),
    "predictions-misplaced": _error(
        "an evaluation's pipeline moves the image in a way that the model does not undo",
        "Keep one resize, and padding at the bottom and right. Remove flips, crops and other augmentation.",
    ),
    "objects-lost": _error("the pipeline drops every object", "Loosen or remove that transform."),
    "label-range": _error(
        "labels are outside the range of the classes", "Labels count from 0, and have no background."
    ),
    "box-convention": _error("a dataset's boxes are not two corners", "Yield [x1, y1, x2, y2], in the image's pixels."),
    "image-channels": _error(
        "images have other channels than the model takes",
        "Leave LoadImageFromFile's color_type at 'color', or make the backbone's in_channels and the mean match.",
    ),
    "image-dark": _error(
        "images reach the model nearly black",
        "Scale 10- and 12-bit data to the whole range of its file, or save 8 bits. Normalise once only.",
    ),
    "image-depth": _error(
        "images hold 32-bit or float pixels, which the loader does not decode as colour",
        "Save them with 8 or 16 bits, or load them with color_type='unchanged'.",
    ),
    "job-fails": _error("the job would end with an exception", "Correct the part of the config that is named."),
    "imperfect-score": _warning(
        "the labels, given as predictions, do not get a perfect score (an error below a half)",
        "The metric has to see the dataset's own annotations, in the pixels of the image files.",
    ),
    "too-many-objects": _warning(
        "images have more objects than can be predicted or scored", "Raise max_per_img, or cut them into tiles."
    ),
    "duplicates": _warning("objects are labelled twice", "Remove the repeated annotations."),
    "category-ids-invented": _warning(
        "result files would get made-up category ids, since the file lacks those categories",
        "Copy the training file's `categories` into it.",
    ),
    # Annotation files
    "captions-file": _error("the file holds captions, not objects", "Use the `instances_` file beside it."),
    "annotations-unreadable": _error(
        "an annotation file cannot be read", "Check the path, or export the file again as UTF-8."
    ),
    "image-entry": _error("an entry of `images` lacks a usable id, file name or size", _EXPORT_AGAIN),
    "image-id-repeated": _error(
        "different images share an id, so their annotations cannot be told apart",
        "Merge the source files again, with new ids for images and annotations together.",
    ),
    "image-unknown": _warning(
        "annotations name an image that the file does not list (an error past 10% of them)",
        "Add the images, or remove these annotations.",
    ),
    "category-entry": _error("an entry of `categories` lacks a name or an id of its own", _EXPORT_AGAIN),
    "category-undeclared": _error(
        "annotations use a category that the file does not declare",
        "Declare it in `categories`. If every id is off by one, the exporter counted from another start.",
    ),
    "annotation-entry": _error("an annotation is malformed", "Correct or remove it."),
    "box-invalid": _error("a box is not four finite numbers", "Correct or remove the annotation."),
    "box-normalised": _error(
        "boxes are fractions of the image", "Multiply by the image's width and height: a box is in pixels."
    ),
    "box-corners": _error("boxes are [x1, y1, x2, y2]", "Convert them to [x, y, width, height]."),
    "box-outside": _warning(
        "boxes lie far outside their image (an error when over 20% are wholly outside)",
        "Check that the declared size is that of the image that was labelled.",
    ),
    "box-dropped": _warning(
        "boxes under one pixel wide or high are left out by mmdet", "Correct or remove these annotations."
    ),
    "box-off-mask": _warning(
        "boxes do not enclose their polygons (an error when most do not)",
        "A box is [left, top, width, height] in the same pixels as the polygon.",
    ),
    "mask-missing": _error(
        "annotations have no segmentation, which the model or metric needs",
        "Export polygons or RLE, or use a model and metric for boxes.",
    ),
    "mask-broken": _error("a polygon or RLE is malformed", "Correct or remove the annotation."),
    "mask-degenerate": _warning(
        "no polygon of an instance has three points, so mask training ignores it (an error past 10% of them)",
        "Draw these outlines again.",
    ),
    "all-crowd": _error(
        "every annotation has iscrowd=1, so none is trained on or scored", "Set iscrowd to 0 for single objects."
    ),
    "shapes-left-out": _warning(
        "points, lines and regions to ignore are not objects, and are left out", "Draw objects as boxes or outlines."
    ),
    "keypoints": _error(
        "keypoints have the wrong count or visibility (a warning where they are not used)",
        "Give x, y and a visibility of 0, 1 or 2 for each keypoint of the category.",
    ),
    "panoptic-ids": _error(
        "segment ids in the annotation and in the PNG disagree", "Export the JSON and the PNGs together again."
    ),
    # Images and maps
    "file-missing": _error("files are missing", "Check the folder in the config, or copy the files to this node."),
    "file-damaged": _error("files are empty, cut short or not images", "Copy them again, or remove their entries."),
    "file-too-large": _error("an image has more pixels than are checked", "Cut it into tiles."),
    "image-size": _error(
        "images have another size than the annotations declare",
        "Use the images that were labelled, or scale the annotations with them.",
    ),
    "exif-unsettled": _warning(
        "images have an EXIF rotation that the declared size cannot confirm; it is applied, as in stock mmdet",
        "Look at one with its labels. If they are turned, remove the EXIF tag.",
    ),
    "split-overlap": _warning(
        "images are in both training and evaluation, which inflates the scores", "Remove them from one split."
    ),
    "map-colours": _error(
        "semantic maps are painted in colours that stand for no label",
        "Give each colour its label, as in mmcompat_cfg = dict(map_colours={'#000000': 0, '#800000': 1}).",
    ),
    "map-palettes": _error(
        "palette maps disagree on what an index means",
        "Save them with one palette, or give each colour its label in mmcompat_cfg's map_colours.",
    ),
    "map-values": _error(
        "semantic maps hold labels that the head does not have",
        "Raise the semantic head's num_classes, or paint those pixels with the ignore index.",
    ),
    "map-nothing-to-learn": _error(
        "semantic maps hold one label and the ignore index, so the other is never learnt",
        "Save the foreground as 1, or set mmcompat_cfg = dict(map_colours={'#000000': 0, '#ffffff': 1}).",
    ),
    "labels-shifted": _error(
        "`reduce_zero_label` differs between training and evaluation",
        "Set it alike on every dataset and, with mmsegmentation 0.x, on the training pipeline's LoadAnnotations.",
    ),
    "map-size": _error("semantic maps do not line up with their images", "Save each map at its image's size."),
    # Samples
    "table-entry-missing": _error(
        "samples have no entry in a table that is looked up for each", "Build the table again from this dataset."
    ),
    "sample-fails": _error("loading a sample raises an exception", "Correct the sample or the transform."),
    "sample-rejected": _error(
        "loading a sample returns nothing", "Remove those samples, or wrap the dataset in mmcompat.RetryingDataset."
    ),
    "too-many-skipped": _error(
        "more training samples are bad than on_bad_sample='skip' may replace",
        "Correct them, or raise mmcompat_cfg's max_skipped_share.",
    ),
    # Repairs
    "annotation-ids": _note("annotation ids that were 0, repeated, absent or not integers are numbered anew"),
    "id-types": _note("references are matched to ids of another type, such as '7' and 7"),
    "fields-filled": _note("absent or zero fields are filled in"),
    "field-types": _note("numbers and flags written in another type are converted"),
    "entries-repeated": _note("repeated entries of one image or category are read once"),
    "paths": _note("file names are matched despite Windows paths, case or extension"),
    "polygons": _note("polygon parts that are degenerate or wrongly nested are dropped or flattened"),
    "box-inverted": _note("VOC boxes with swapped corners are turned round"),
    "class-names": _note("categories are matched to classes despite case, spaces or Unicode form"),
    "classes-merged": _note("categories of one name are one class"),
    "classes-reordered": _note("labels follow the config's order of classes, not the file's"),
    "exif-ignored": _note("EXIF rotation is not applied where the declared size shows that labelling ignored it"),
    "map-formats": _note("semantic maps saved as RGB, palette, alpha, 1-bit or 16-bit are read as labels"),
}

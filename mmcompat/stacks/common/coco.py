"""mmdet's COCO index, filled by our reader while a dataset or a metric is built."""

from __future__ import annotations

from typing import Any, Sequence

from mmcompat.data.classes import choose_classes
from mmcompat.data.faults import hide_faults_from_parser
from mmcompat.data.paths import Folder, map_name
from mmcompat.data.table import Table
from mmcompat.patching import replaces, wraps
from mmcompat.stacks import BOTH_LINES, LINE_2, LINE_3, adapter
from mmcompat.stacks.common.datasets import Layout, announce, current_build, is_a, is_parsed_by_mmdet

_INDEX = "mmdet.datasets.api_wrappers.coco_api:COCO"
_READ = "Datasets and metrics read COCO files through mmcompat's reader."
MAP_KEY = "mmcompat_map"  # in an image's row: its map's name


@wraps("coco-read", f"{_INDEX}.__init__", BOTH_LINES, _READ)
def read_repaired(original: Any, index: Any, annotation_file: Any = None) -> None:
    from mmcompat.data.formats import coco
    from mmcompat.data.json_file import without_garbage_collection

    build = current_build.get()
    if annotation_file is None or build is None or not (build.is_coco or is_a(build.dataset, "CocoDataset")):
        original(index, annotation_file)
        return
    original(index)
    layout = None if build.dataset is None else adapter("dataset_view").layout(build.dataset)
    with without_garbage_collection():
        table = coco.read(str(annotation_file), layout.image_folder if layout and layout.on_disk else None)
        if layout is not None:
            if is_parsed_by_mmdet(build.dataset):
                hide_faults_from_parser(table, layout.training and build.trains_masks)
            table.source = layout.source if not layout.on_disk else table.source
            choose_classes(table, layout.classes)
            _name_maps(table, layout)
        index.mmcompat_table, index.mmcompat_classes = table, list(layout.classes) if layout else None
        _index(index)
    build.table = table


@wraps("coco-read", "mmdet.datasets.coco:CocoDataset.load_annotations", LINE_2, _READ)
@wraps("coco-read", "mmdet.datasets.coco:CocoDataset.load_data_list", LINE_3, _READ)
def note_coco_parser(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Other classes borrow it."""
    if (build := current_build.get()) is not None:
        build.is_coco = True
    return original(*args, **kwargs)


def _name_maps(table: Table, layout: Layout) -> None:
    if layout.map_folder is None:
        return
    maps = Folder(layout.map_folder)
    for place, image in enumerate(table.images):
        declared = table.content["annotations"][place]["file_name"] if table.panoptic else None
        image[MAP_KEY] = (declared and maps.find(declared)) or map_name(maps, image["file_name"], layout.map_suffix)


def _index(index: Any) -> None:
    index.dataset = index.mmcompat_table.content
    index.createIndex()
    index.img_ann_map, index.cat_img_map = index.imgToAnns, index.catToImgs


def use_classes(index: Any, classes: Sequence[str]) -> None:
    """For a metric, which learns its classes after it has read its file."""
    table = getattr(index, "mmcompat_table", None)
    if table is not None and index.mmcompat_classes is None:
        index.mmcompat_classes = list(classes)
        table.entries.clear()
        table.repairs.clear()
        choose_classes(table, classes)
        announce(table.source, table.entries)
        _index(index)


@wraps("labels-by-name", f"{_INDEX}.getCatIds", BOTH_LINES, "Label i is the config's i-th class, not the file's.")
def category_ids_by_name(original: Any, index: Any, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> Any:
    if hasattr(index, "mmcompat_table") and isinstance(catNms, (list, tuple)) and catNms and not (supNms or catIds):
        use_classes(index, catNms)
        if list(catNms) == index.mmcompat_classes:
            return list(index.mmcompat_table.category_ids)
    return original(index, catNms, supNms, catIds)


@wraps("string-ids", f"{_INDEX}.loadCats", BOTH_LINES, "A category id that is a string is not read as its letters.")
def load_categories(original: Any, index: Any, ids: Any = ()) -> Any:
    return original(index, [ids] if isinstance(ids, str) else ids)


_SORTED = "pycocotools sorts categories by id, which would print each class's AP under another's name."
_METRIC = "mmdet.evaluation.metrics.coco_metric"


@replaces("classwise-order", "mmdet.datasets.coco:COCOeval", LINE_2, _SORTED, local=True)
@replaces("classwise-order", [f"{_METRIC}:COCOeval", f"{_METRIC}:COCOevalMP"], LINE_3, _SORTED, local=True)
def keep_label_order(evaluation: Any) -> type:
    class InLabelOrder(evaluation):
        def evaluate(self) -> None:
            self.label_order = list(self.params.catIds)
            super().evaluate()

        def accumulate(self, p: Any = None) -> None:
            super().accumulate(p)
            if self.params.useCats:
                place = {category: index for index, category in enumerate(self.params.catIds)}
                order = [place[category] for category in self.label_order]
                for name, axis in (("precision", 2), ("scores", 2), ("recall", 1)):
                    self.eval[name] = self.eval[name].take(order, axis)

        def __reduce__(self) -> Any:  # COCOevalMP sends itself to its workers, and this class has no global name
            return object.__new__, (evaluation,), vars(self)

    return InLabelOrder

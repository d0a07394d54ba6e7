"""mmdet's COCO index, filled by our reader while a dataset or a metric is built."""

from __future__ import annotations

from typing import Any, Sequence

from mmcompat import scoring, settings
from mmcompat.data.building import current_build, read_coco, stop_or_report
from mmcompat.data.classes import choose_classes
from mmcompat.data.json_file import without_garbage_collection
from mmcompat.patching import Original, replaces, wraps
from mmcompat.structure import is_a
from mmcompat.training.run import current_run
from mmcompat.versions import MMCV_1, MMCV_2

_INDEX = "mmdet.datasets.api_wrappers.coco_api:COCO"
_WITH_INDEX = ["mmdet>=2.12"]
_READ = "Datasets and metrics read COCO files through mmcompat's reader."


@wraps("coco-read", f"{_INDEX}.__init__", _WITH_INDEX, _READ)
def read_repaired(original: Original, index: Any, annotation_file: Any = None) -> None:
    build = current_build.get()
    view = build and build.view
    if annotation_file is None or build is None or not (build.is_coco or is_a(view and view.dataset, "CocoDataset")):
        original(index, annotation_file)
        return
    original(index)
    with without_garbage_collection():
        index.mmcompat_table = build.table = read_coco(build, str(annotation_file))
        index.mmcompat_classes = list(view.classes()) if view else None
        _index(index)


@wraps("coco-read", "mmdet.datasets.coco:CocoDataset.load_annotations", MMCV_1, _READ)
@wraps("coco-read", "mmdet.datasets.coco:CocoDataset.load_data_list", MMCV_2, _READ)
def note_coco_parser(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Other classes borrow it."""
    if (build := current_build.get()) is not None:
        build.is_coco = True
    return original(*args, **kwargs)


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
        stop_or_report(table.source, table.entries)
        _index(index)


@wraps("labels-by-name", f"{_INDEX}.getCatIds", _WITH_INDEX, "Label i is the config's i-th class, not the file's.")
def category_ids_by_name(original: Original, index: Any, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> Any:
    if hasattr(index, "mmcompat_table") and isinstance(catNms, (list, tuple)) and catNms and not (supNms or catIds):
        use_classes(index, catNms)
        if list(catNms) == index.mmcompat_classes:
            return list(index.mmcompat_table.category_ids)
    return original(index, catNms, supNms, catIds)


@wraps("string-ids", f"{_INDEX}.loadCats", _WITH_INDEX, "A category id that is a string is not read as its letters.")
def load_categories(original: Original, index: Any, ids: Any = ()) -> Any:
    return original(index, [ids] if isinstance(ids, str) else ids)


_SORTED = "pycocotools sorts categories by id, which would print each class's AP under another's name. hotcoco scores."
_METRIC = "mmdet.evaluation.metrics.coco_metric"


@replaces("classwise-order", "mmdet.datasets.coco:COCOeval", MMCV_1, _SORTED, local=True)
@replaces("classwise-order", [f"{_METRIC}:COCOeval", f"{_METRIC}:COCOevalMP"], MMCV_2, _SORTED, local=True)
def keep_label_order(evaluation: Any) -> type:
    is_pycocotools = evaluation.__module__ == "pycocotools.cocoeval"

    class InLabelOrder(evaluation):
        def evaluate(self) -> None:
            self.label_order = list(self.params.catIds)
            self.curves = scoring.curves(self) if is_pycocotools and settings.current().tuning else None
            if self.curves is None:
                super().evaluate()

        def accumulate(self, p: Any = None) -> None:
            if self.curves is None:
                super().accumulate(p)
            else:
                self.eval = dict(self.curves)
            if self.params.useCats:
                place = {category: index for index, category in enumerate(self.params.catIds)}
                order = [place[category] for category in self.label_order]
                for name, axis in (("precision", 2), ("scores", 2), ("recall", 1)):
                    self.eval[name] = self.eval[name].take(order, axis)
                for hook in getattr(current_run(), "hooks", ()):
                    hook.scored_by_coco(self)

        def __reduce__(self) -> Any:  # COCOevalMP sends itself to its workers, and this class has no global name
            return object.__new__, (evaluation,), vars(self)

    return InLabelOrder

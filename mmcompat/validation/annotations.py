"""Checks of boxes, masks and keypoints."""

from __future__ import annotations

from typing import Iterable, Iterator

from mmcompat.data import segmentations
from mmcompat.data.faults import entry_for, fault_entries
from mmcompat.data.json_file import without_garbage_collection
from mmcompat.data.table import Row
from mmcompat.data.values import brief, numbers
from mmcompat.findings import Entry, Severity
from mmcompat.validation import funnel
from mmcompat.validation.inputs import CheckedDataset, ModelFacts
from mmcompat.validation.instances import check_counts, check_yielded
from mmcompat.validation.report import Summary

_SLACK = 2  # pixels by which tools round and overshoot
_FAR_OVER = 0.1  # of the image's side
_MANY_OUTSIDE = 0.2
_LOW_OVERLAP = 0.3
_MUCH_OF_A_FILE = 0.1


def check_annotations(dataset: CheckedDataset, model: ModelFacts) -> tuple[list[Entry], Summary]:
    with without_garbage_collection():
        checks = _Checks(dataset)
        about_rows = [*checks.faults(), *checks.boxes(), *checks.masks(), *checks.keypoints(), *checks.emptiness()]
        if not dataset.certain:
            about_rows = [entry.at(min(entry.severity, Severity.WARNING)) for entry in about_rows]
        about_rows += [*check_yielded(dataset, model), *check_counts(dataset, checks.fates[funnel.USED], model)]
        return [*dataset.table.whole_file_entries(), *about_rows], funnel.summarise(dataset, checks.fates)


class _Checks:
    def __init__(self, dataset: CheckedDataset) -> None:
        self.dataset, self.table = dataset, dataset.table
        self.samples = {sample.id: sample for sample in dataset.samples}
        self.fates = funnel.sort_instances(dataset)
        self.loaded = self.fates[funnel.USED] + self.fates[funnel.CROWD]
        self.has_polygons = dataset.masks != "none"

    def entries(self, code: str, rows: Iterable[Row], note: str = "", is_error: bool = False) -> Iterator[Entry]:
        for row in rows:
            text = note or f"bbox is {[round(value, 3) for value in row['bbox']]}"
            entry = entry_for(code, self.table, row, self.samples[row["image_id"]].image, text)
            yield entry.at(Severity.ERROR) if is_error else entry

    def faults(self) -> Iterator[Entry]:
        paths = {sample.id: sample.image for sample in self.dataset.samples}
        return fault_entries(self.table, paths, self.dataset.masks != "none")

    def boxes(self) -> Iterator[Entry]:
        tiny, outside = self.fates[funnel.TINY], self.fates[funnel.OUTSIDE]
        used = self.fates[funnel.USED]
        # A sliver at an image's corner looks the same, but not a whole image's boxes and not much of a file.
        with_pixels = {row["image_id"] for row in (*used, *(row for row in tiny if not _is_normalised(row)))}
        fractions = [row for row in tiny if row["image_id"] not in with_pixels]
        are_fractions = not used or len(fractions) > max(1, _MUCH_OF_A_FILE * len(used))
        yield from self.entries("box-normalised", fractions if are_fractions else [])
        yield from self.entries("box-dropped", (r for r in tiny if r["image_id"] in with_pixels or not are_fractions))
        corners, off_mask, overflowing = [], [], []
        with_polygon, all_could_be_corners, any_overflow = 0, True, 0
        for row in self.fates[funnel.USED]:
            x, y, width, height = row["bbox"]
            _, _, _, image_width, image_height = self.samples[row["image_id"]]
            over_x, over_y = max(-x, x + width - image_width), max(-y, y + height - image_height)
            if image_width and (over_x > _SLACK or over_y > _SLACK):
                any_overflow += 1
                if over_x > _FAR_OVER * image_width or over_y > _FAR_OVER * image_height:
                    overflowing.append(row)
            if all_could_be_corners:
                all_could_be_corners = x < width <= image_width + _SLACK and y < height <= image_height + _SLACK
            parts = row.get("segmentation")
            if parts and type(parts) is list:
                with_polygon += 1
                left, top, across, down = drawn = segmentations.polygon_box(parts)
                if abs(left - x) + abs(top - y) + abs(across - width) + abs(down - height) <= 2 * _SLACK or not across:
                    all_could_be_corners = all_could_be_corners and x + y <= 2 * _SLACK
                elif _overlap([x, y, width - x, height - y], drawn) > max(0.8, _overlap(row["bbox"], drawn) + 0.2):
                    corners.append(row)
                elif _overlap(row["bbox"], drawn) < _LOW_OVERLAP:
                    off_mask.append(row)

        if with_polygon:
            are_corners = len(corners) > max(len(off_mask), _MUCH_OF_A_FILE * with_polygon, with_polygon > 1)
        else:
            are_corners = all_could_be_corners and _corner_format_is_likely(used, any_overflow)
        if not are_corners:
            corners, off_mask = [], off_mask + corners
        elif all_could_be_corners:
            corners, off_mask, overflowing = used, [], []
        yield from self.entries("box-corners", corners)
        mostly_off = len(off_mask) > max(1, with_polygon / 2) and self.has_polygons
        yield from self.entries("box-off-mask", off_mask, is_error=mostly_off)
        yield from self.entries("box-outside", outside, is_error=len(outside) > max(2, _MANY_OUTSIDE * len(used)))
        yield from self.entries("box-outside", overflowing)

    def masks(self) -> Iterator[Entry]:
        need = self.dataset.masks
        if need == "none" or self.table.panoptic:
            return
        rows = self.fates[funnel.USED] if need == "trained" else self.loaded
        if need == "all" and self.dataset.split != "train":  # the metric reads those that the loader drops too
            rows = rows + self.fates[funnel.TINY] + self.fates[funnel.OUTSIDE]
        missing = [row for row in rows if not row.get("segmentation")]
        if need != "present":
            yield from self.entries("mask-missing", missing, "no segmentation")
        elif len(missing) < len(rows):
            yield from (
                entry.at(Severity.WARNING) for entry in self.entries("mask-missing", missing, "no segmentation")
            )
        for row in rows:
            if type(row.get("segmentation")) is dict and (problem := self._rle_problem(row)):
                yield from self.entries("mask-broken", [row], problem)

    def _rle_problem(self, row: Row) -> str | None:
        rle, sample = row["segmentation"], self.samples[row["image_id"]]
        if self.dataset.polygons_only and not row["iscrowd"]:
            return "it is RLE, but LoadAnnotations has poly2mask=False and takes polygons only"
        if sample.width and rle["size"] != [sample.height, sample.width]:
            return f"the RLE's size is {rle['size']}, but [height, width] is {[sample.height, sample.width]}"
        try:
            segmentations.run_lengths(rle)
        except segmentations.BrokenMask as error:
            return str(error)
        return None

    def keypoints(self) -> Iterator[Entry]:
        names = {row["id"]: row.get("keypoints") for row in self.table.categories}
        counts = {id_: len(listed) for id_, listed in names.items() if listed and isinstance(listed, (list, tuple))}
        for row in self.loaded:
            if row.get("keypoints") and (problem := _keypoint_problem(row, counts)):
                for entry in self.entries("keypoints", [row], problem):
                    yield entry if self.dataset.uses_keypoints else entry.at(Severity.WARNING)

    def emptiness(self) -> Iterator[Entry]:
        if self.fates[funnel.CROWD] and not self.fates[funnel.USED]:
            yield Entry("all-crowd", self.table.source, count=len(self.fates[funnel.CROWD]))


def _is_normalised(row: Row) -> bool:
    x, y, width, height = row["bbox"]
    return -0.1 < x <= 1 and -0.1 < y <= 1 and 0 < width <= 1.1 and 0 < height <= 1.1


def _corner_format_is_likely(rows: list[Row], overflowing: int) -> bool:
    """Given that every box could be two corners inside its image, which few real files satisfy by chance."""
    by_area = sum(
        abs((right - x) * (bottom - y) - row["area"]) < 0.001 * row["area"] < 0.1 * abs(right * bottom - row["area"])
        for row in rows
        for x, y, right, bottom in [row["bbox"]]
    )
    return by_area > max(1, len(rows) / 2) or overflowing >= max(3, 0.2 * len(rows))


def _overlap(first: list[float], second: list[float]) -> float:
    across = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    down = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    if across <= 0 or down <= 0:
        return 0
    return across * down / (first[2] * first[3] + second[2] * second[3] - across * down)


def _keypoint_problem(row: Row, counts: dict[object, int]) -> str | None:
    values = numbers(row["keypoints"])
    if values is None or len(values) % 3:
        return f"keypoints are not triples of finite numbers: {brief(row['keypoints'])}"
    expected = counts.setdefault(row["category_id"], len(values) // 3)
    if len(values) != 3 * expected:
        return f"it has {len(values) // 3} keypoints, but its category has {expected}"
    wrong = set(values[2::3]) - {0, 1, 2}
    return f"a visibility is {min(wrong):g}" if wrong else None

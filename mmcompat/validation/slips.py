"""Slips in a config that would otherwise get a cause far from them, or none."""

from __future__ import annotations

import os
from typing import Iterator, Sequence

from mmcompat.findings import Entry, Severity
from mmcompat.interfaces import SplitPlan
from mmcompat.recipes.editing import dicts_in, leaf_datasets
from mmcompat.versions import satisfied


def in_datasets(plans: Sequence[SplitPlan], library: str) -> Iterator[Entry]:
    """Before they are built."""
    is_line_2 = satisfied("mmcv<2")
    for plan in (plan for plan in plans if plan.config):
        leaves = [leaf for leaf in leaf_datasets(plan.config) if "." not in str(leaf.get("type")).replace("mmdet.", "")]
        holders = [node for node in dicts_in(plan.config) if "dataset" in node or "datasets" in node]
        for leaf in leaves:
            info = leaf.get("metainfo") if isinstance(leaf.get("metainfo"), dict) else {}
            classes = leaf.get("classes") if is_line_2 else info.get("classes")
            if isinstance(classes, str) and not os.path.isfile(classes) and "://" not in classes:
                yield Entry("classes-string", plan.name, f"it is {classes!r}, and no file has that name")
            if (
                not is_line_2
                and isinstance(leaf.get("ann_file"), (list, tuple))
                and leaf.get("type") in ("CocoDataset", "VOCDataset")
            ):
                yield Entry("files-listed", plan.name)
            wrong = [
                f"`{key}` on {node.get('type')}, which only wraps"
                for node in holders
                for key in ("classes", "metainfo")
                if key in node
            ]
            wrong += ["`CLASSES`, in capitals"] * ("CLASSES" in info or "CLASSES" in leaf)
            wrong += ["`metainfo`, which is 3.x's"] * (is_line_2 and bool(info)) + ["`classes`, which is 2.x's"] * (
                not is_line_2 and "classes" in leaf and library != "mmpretrain"
            )
            for note in wrong:
                yield Entry("classes-misplaced", plan.name, note).at(Severity.WARNING if classes else Severity.ERROR)


def between_splits(plans: Sequence[SplitPlan]) -> Iterator[Entry]:
    def preparation(plan: SplitPlan) -> list[object]:
        found = [node for node in dicts_in(plan.config) if node.get("type") == "Normalize"][:1]
        return [
            ([round(float(v), 2) for key in ("mean", "std") for v in n.get(key, ())], n.get("to_rgb", True))
            for n in found
        ]

    for plan in plans[1:]:
        if plan.config and plans[0].config and preparation(plan) != preparation(plans[0]):
            ours, firsts = (preparation(each) or "none" for each in (plan, plans[0]))
            yield Entry("splits-differ", plan.name, f"its Normalize is {ours}, and {plans[0].name}'s is {firsts}")

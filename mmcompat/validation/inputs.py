"""What is checked: one annotation source as a run will use it."""

from __future__ import annotations

import dataclasses
from typing import Callable, Sequence

from mmcompat.data.loading.label_maps import MapReader
from mmcompat.data.table import Table
from mmcompat.interfaces import Instance, Sample


@dataclasses.dataclass
class CheckedDataset:
    split: str  # 'train', 'val', 'test', or 'file' for annotations that no config speaks for
    table: Table
    classes: Sequence[str]
    samples: Sequence[Sample]  # what the filters left
    # False where the dataset's own class interprets the annotations, so that our reading is no proof.
    certain: bool = True
    # Where it is not certain: what the dataset yields for each image, or None if that cannot be listed.
    yielded: Sequence[Sequence[Instance]] | None = None
    min_size: int = 0
    # Which annotations need a mask: 'none', 'trained' (crowds excepted), 'all', or 'present' to check any that is.
    masks: str = "none"
    polygons_only: bool = False
    uses_keypoints: bool = False
    boxes_are_fractions: bool = False  # which its pipeline or its scoring may turn into pixels
    opens_images: bool = True
    applies_exif: bool = True  # and so decodes to 8 bits
    loads_other_channels: bool = False  # than three colours
    keeps_channels: bool = False  # as the file has them
    decodes_with_pillow: bool = False
    tolerates_unreadable: bool = False
    map_reader: MapReader | None = None
    # What the loader does to a map's value, and how the pipeline resizes it: 'never', 'keeping ratio', 'stretching'.
    map_label: Callable[[int], int] = int
    map_resizing: str = "never"
    label_shift: int | None = None  # where the maps are the labels, in evaluation too
    lists_own_labels: bool = False


@dataclasses.dataclass
class ModelFacts:
    """What the config says of the model."""

    class_counts: dict[str, int] = dataclasses.field(default_factory=dict)  # by the path of each `num_classes`
    stuff_classes: int = 0
    semantic_classes: int | None = None
    ignore_index: int = 255
    trains_masks: bool = False
    channels: int | None = None  # of the images that it takes
    deviation: float = 1  # that it divides their pixels by
    most_objects: int | None = None  # that it predicts for one

    @property
    def classes(self) -> int | None:
        return min(self.class_counts.values(), default=None)

"""What a `DatasetView` takes from its engine, whatever the library."""

from __future__ import annotations

import os
from typing import Any, Iterator, Sequence

from mmcompat.interfaces import Instance, Layout, Sample


def joined(folder: str | None, name: str | None) -> str | None:
    return None if folder is None or name is None else os.path.join(folder, name)


class MmcvView:
    """What the datasets of mmcv 1.x's libraries have alike."""

    is_scored_apart = False

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def classes(self) -> Sequence[str]:
        return self.dataset.CLASSES or ()

    def reads_from_disk(self, image_loader: Any) -> bool:
        return bool(image_loader.file_client_args.get("backend", "disk") == "disk")

    def load(self, index: int) -> object | None:
        return (self.dataset.prepare_test_img if self.dataset.test_mode else self.dataset.prepare_train_img)(index)


class MmengineView:
    is_scored_apart = False

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def classes(self) -> Sequence[str]:
        found = self.dataset._metainfo.get("classes")
        return found if isinstance(found, (list, tuple)) else ()

    def layout(self) -> Layout:
        dataset, prefix = self.dataset, self.dataset.data_prefix
        images = prefix.get("img") or prefix.get("img_path") or ""
        return Layout(
            source=str(dataset.ann_file if os.path.isfile(dataset.ann_file or "") else images or dataset.ann_file),
            classes=self.classes(),
            image_folder=images,
            map_folder=None,
            map_suffix=getattr(dataset, "seg_map_suffix", ".png"),
            training=not dataset.test_mode,
            on_disk=self.reads_from_disk(dataset) and "://" not in str(dataset.ann_file) + str(prefix),
            min_size=0,
        )

    def _infos(self) -> Iterator[tuple[int, Any]]:
        return enumerate(map(self.dataset.get_data_info, range(len(self.dataset))))

    def samples(self) -> list[Sample]:
        """Each image once, though a pose dataset lists it for each person."""
        paths = dict.fromkeys(os.fspath(info["img_path"]) for _, info in self._infos())
        return [Sample(index, path, None, 0, 0) for index, path in enumerate(paths)]

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        raise NotImplementedError

    def reads_from_disk(self, image_loader: Any) -> bool:
        options = getattr(image_loader, "backend_args", None) or getattr(image_loader, "file_client_args", None) or {}
        return options.get("backend", "local") in ("local", "disk")

    def name_of(self, index: int) -> str:
        return str(self.dataset.get_data_info(index).get("img_path", f"index {index}"))

    def load(self, index: int) -> object | None:
        return self.dataset.prepare_data(index)

    def replacements(self, index: int) -> Sequence[int]:
        return range(len(self.dataset))

    def keep_first(self, count: int) -> None:
        if count < len(self.dataset):
            self.dataset.get_subset_(count)

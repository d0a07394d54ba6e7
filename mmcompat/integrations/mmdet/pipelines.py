"""Reading label maps, and naming the sample that a pipeline fails on."""

from __future__ import annotations

from typing import Any

from mmcompat.data.loading.resampling import failure, fetch
from mmcompat.errors import UserError
from mmcompat.integrations.library.maps import decode_maps, load_map
from mmcompat.integrations.mmdet.views import view_of
from mmcompat.patching import Original, replaces, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_LOADING_2, _LOADING_3 = "mmdet.datasets.pipelines.loading", "mmdet.datasets.transforms.loading"
_MAPS = "Semantic maps give their labels, whether saved as palette, RGB, with alpha, 1-bit or 16-bit."
_SAMPLES = "Retries are seeded, bounded and counted, and a failure names the file, the index and the transform."


wraps("map-read", f"{_LOADING_2}:LoadAnnotations._load_semantic_seg", MMCV_1, _MAPS)(load_map)
wraps("map-read", f"{_LOADING_3}:LoadAnnotations._load_seg_map", MMCV_2, _MAPS)(load_map)
replaces("map-read", f"{_LOADING_2}:mmcv", MMCV_1, _MAPS, local=True)(decode_maps)
replaces("map-read", f"{_LOADING_3}:mmcv", MMCV_2, _MAPS, local=True)(decode_maps)


@wraps("samples", "mmdet.datasets.custom:CustomDataset.__getitem__", MMCV_1, _SAMPLES)
@wraps("samples", "mmdet.datasets.base_det_dataset:BaseDetDataset.__getitem__", MMCV_2, _SAMPLES)
def fetch_one(original: Original, dataset: Any, idx: int) -> Any:
    return fetch(view_of(dataset), idx, original)


@wraps("samples", "mmdet.datasets.dataset_wrappers:MultiImageMixDataset.__getitem__", ["mmdet>=2.15.1"], _SAMPLES)
def fetch_mixed(original: Original, mixed: Any, idx: int) -> Any:
    index = range(len(mixed))[idx]
    try:
        return original(mixed, index)
    except UserError:
        raise
    except Exception as error:
        raise failure(error, index, view_of(mixed.dataset).name_of(index)) from error

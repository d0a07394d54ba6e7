"""mmsegmentation's datasets and maps, and its own copies on 0.30 of what later moved into mmengine."""

from __future__ import annotations

from typing import Any

from mmcompat.data.building import build_dataset
from mmcompat.data.loading.resampling import fetch
from mmcompat.integrations.engine.device import chosen_device
from mmcompat.integrations.engine.mmengine.runner import build_loader, compose_watched
from mmcompat.integrations.library.cuda import default_to_cpu
from mmcompat.integrations.library.line2 import build_model, build_on_cpu, parse_guarded
from mmcompat.integrations.library.maps import decode_maps, load_map
from mmcompat.integrations.mmseg.views import view_of
from mmcompat.patching import Original, arguments, replaces, wraps
from mmcompat.versions import MMCV_1, MMCV_2

_LOADING_2, _LOADING_3 = "mmseg.datasets.pipelines.loading", "mmseg.datasets.transforms.loading"
_DATASET_2, _DATASET_3 = "mmseg.datasets.custom:CustomDataset", "mmseg.datasets.basesegdataset:BaseSegDataset"

wraps("map-read", f"{_LOADING_2}:LoadAnnotations.__call__", MMCV_1)(load_map)
wraps("map-read", f"{_LOADING_3}:LoadAnnotations._load_seg_map", MMCV_2)(load_map)
replaces("map-read", f"{_LOADING_2}:mmcv", MMCV_1, local=True)(decode_maps)
replaces("map-read", f"{_LOADING_3}:mmcv", MMCV_2, local=True)(decode_maps)

wraps("device", "mmseg.utils.util_distribution:get_device", MMCV_1)(chosen_device)
wraps("ddp-build", "mmseg.utils.util_distribution:build_ddp", MMCV_1)(build_on_cpu)
wraps("loaders", "mmseg.datasets.builder:build_dataloader", MMCV_1)(build_loader)
wraps("rejections", "mmseg.datasets.pipelines.compose:Compose.__call__", MMCV_1)(compose_watched)
wraps("model-build", "mmseg.models.builder:build_segmentor", MMCV_1)(build_model)
wraps("losses", "mmseg.models.segmentors.base:BaseSegmentor._parse_losses", MMCV_1)(parse_guarded)
wraps("cuda-defaults", ["mmseg.apis.train:init_random_seed", "mmseg.core.utils.dist_util:sync_random_seed"], MMCV_1)(
    default_to_cpu
)
wraps("inference-device", "mmseg.apis.inference:init_segmentor", MMCV_1)(default_to_cpu)
wraps("inference-device", "mmseg.apis.inference:init_model", MMCV_2)(default_to_cpu)


@wraps("dataset-build", f"{_DATASET_2}.__init__", MMCV_1)
def build_in_constructor(original: Original, dataset: Any, *args: Any, **kwargs: Any) -> None:
    def initialise(_: object) -> None:
        original(dataset, *args, **kwargs)
        if dataset.label_map:  # it writes -1 into bytes, which numpy 2 refuses
            dataset.label_map = {value: label % 256 for value, label in dataset.label_map.items()}

    build_dataset(view_of(dataset), False, initialise)


@wraps("dataset-build", f"{_DATASET_3}.full_init", MMCV_2)
def build_when_asked(original: Original, dataset: Any) -> None:
    if not dataset._fully_initialized:
        build_dataset(view_of(dataset), False, lambda _: original(dataset))


@wraps("samples", f"{_DATASET_2}.__getitem__", MMCV_1)
@wraps("samples", f"{_DATASET_3}.__getitem__", MMCV_2)
def fetch_one(original: Original, dataset: Any, idx: int) -> Any:
    return fetch(view_of(dataset), idx, original)


@wraps(
    "class-weights",
    "mmseg.models.losses.cross_entropy_loss:cross_entropy",
    ["mmseg>=1.1.2,<=1.2.2"],
    "With `class_weight`, an ignored pixel weighs nothing. Stock looks up its weight, and crashes at the first.",
)
def weigh_ignored_as_nothing(original: Original, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    given = call.arguments
    weights, label, ignored = given["class_weight"], given["label"], given["ignore_index"]
    if weights is not None and given["avg_factor"] is None and given["reduction"] == "mean" and ignored >= len(weights):
        given["avg_factor"] = weights[label[label != ignored]].sum()
    return original(*call.args, **call.kwargs)

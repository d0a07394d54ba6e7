"""Patches for mmengine and mmcv 2.x with mmdet 3.x."""

from mmcompat.stacks.mmdet3 import api, datasets, preprocessor, resuming, runner, start, toolchain  # noqa: F401

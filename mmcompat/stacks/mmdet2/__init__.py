"""Patches for mmcv 1.x with mmdet 2.x."""

from mmcompat.stacks.mmdet2 import api, datasets, ddp, resuming, runner, start, toolchain  # noqa: F401

"""Patches for mmcv 1.x with mmdet 2.x."""

from mmcompat.stacks.mmdet2 import api, ddp, runner, toolchain  # noqa: F401

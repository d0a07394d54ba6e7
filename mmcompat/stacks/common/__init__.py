"""Patches that are the same on both lines."""

from mmcompat.stacks.common import checkpoints, config, distributed, models, ops, toolchain  # noqa: F401

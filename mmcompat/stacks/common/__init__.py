"""Patches that are the same on both lines."""

from mmcompat.stacks.common import (  # noqa: F401
    checkpoints,
    coco,
    config,
    distributed,
    models,
    ops,
    pipelines,
    rejections,
    toolchain,
    voc,
)

"""Patches that are the same on both lines."""

from mmcompat.stacks.common import (  # noqa: F401
    checkpoints,
    coco,
    config,
    device,
    distributed,
    evaluation,
    inference,
    losses,
    model_faults,
    models,
    ops,
    pipelines,
    precision,
    progress,
    rejections,
    saving,
    toolchain,
    voc,
    weights,
)

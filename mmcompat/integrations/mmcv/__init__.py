"""mmcv's ops, layers and transforms."""

from mmcompat.integrations.mmcv import layers, models, ops, toolchain, transforms  # noqa: F401

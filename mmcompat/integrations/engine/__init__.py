"""mmcv 1.x's runners and mmengine's. Nothing here knows a library."""

from mmcompat.integrations.engine import configs, device, distributed, loading, precision, runners, saving  # noqa: F401
from mmcompat.integrations.engine.mmcv_runner import ddp, resuming  # noqa: F401
from mmcompat.integrations.engine.mmengine import runner  # noqa: F401

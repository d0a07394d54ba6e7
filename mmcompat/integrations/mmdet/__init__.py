"""mmdet 2.x and 3.x. Importing this declares their patches."""

from mmcompat.integrations.library.start import declare_runs
from mmcompat.integrations.mmdet import coco, inference, loading, models, pipelines, voc  # noqa: F401
from mmcompat.integrations.mmdet.libraries import Mmdet2, Mmdet3
from mmcompat.integrations.mmdet.v2 import datasets, older, runner  # noqa: F401
from mmcompat.integrations.mmdet.v3 import datasets as datasets_3  # noqa: F401
from mmcompat.integrations.mmdet.v3 import metrics, preprocessor  # noqa: F401

LIBRARIES = (Mmdet2(), Mmdet3())
declare_runs(LIBRARIES[0], "train_detector", "setup_env", ["mmdet>=2.21"])

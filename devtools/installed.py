"""The installed mmdet, for scripts and tests."""

import functools
import sys
from pathlib import Path

from mmcompat.integrations import installed_mmdet
from mmcompat.recipes import drafts, reading
from mmcompat.versions import satisfied

LIBRARY = installed_mmdet()
LINE = 2 if satisfied("mmcv<2") else 3
dialect, shipped = LIBRARY.dialect, LIBRARY.shipped
draft_over = functools.partial(drafts.ConfigDraft, LIBRARY)
read_config = functools.partial(reading.read_config, LIBRARY.engine)
ASIDE = Path(sys.prefix, "aside")  # where scripts/setup puts the sister libraries, and older mmdet

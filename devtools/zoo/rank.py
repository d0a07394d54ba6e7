"""mmdet's tools/train.py, less the seconds that it spends formatting the config for its log."""

import runpy
import sys

for name in ("mmcv.utils.config", "mmengine.config.config"):
    if name in sys.modules:
        vars(sys.modules[name])["FormatCode"] = lambda text, **options: (text, False)
import yapf.yapflib.yapf_api  # noqa: E402

vars(yapf.yapflib.yapf_api)["FormatCode"] = lambda text, **options: (text, False)
runpy.run_path(sys.argv.pop(1), run_name="__main__")

"""Runs one of mmdet's tools as an installation that works by itself does: mmcompat arrives with the config."""

import importlib.util
import runpy
import sys
import types

sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "_BeforeOpenMMLab"]
import mmcv  # noqa: E402

real_version = mmcv.__version__
if real_version.startswith("2.2"):
    mmcv.__version__ = "2.1.0"
if importlib.util.find_spec("mmcv._ext") is None:

    class Extension(types.ModuleType):
        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            return lambda: "n/a"

    sys.modules["mmcv._ext"] = Extension("mmcv._ext")
    sys.modules["mmcv._ext"].__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
import mmdet.apis  # noqa: E402, F401

mmcv.__version__ = real_version
assert "mmcompat" not in sys.modules
if __name__ == "__main__":
    runpy.run_path(sys.argv.pop(1), run_name="__main__")

"""Imports mmcompat first when `mmdet` is about to be imported and would fail as it stands.

mmcompat.pth loads this at every interpreter start, so the top level imports only what `site` already has.
"""

import os
import sys


def _version_in(spec: object, file_name: str, variable: str) -> "tuple[int, ...] | None":
    import re

    try:
        with open(os.path.join(os.path.dirname(getattr(spec, "origin", None) or ""), file_name), "rb") as file:
            found = re.search(rb"^%s = .(\d+)\.(\d+)\.(\d+)" % variable.encode(), file.read(), re.MULTILINE)
    except OSError:
        return None
    return tuple(map(int, found.groups())) if found else None


def _mmdet_would_fail() -> bool:
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    mmcv, mmdet = find_spec("mmcv"), find_spec("mmdet")
    if mmcv is None or mmdet is None:
        return False
    if PathFinder.find_spec("mmcv._ext", mmcv.submodule_search_locations) is None:
        return True
    installed = _version_in(mmcv, "version.py", "__version__")
    refused_from = _version_in(mmdet, "__init__.py", "mmcv_maximum_version")
    return installed is not None and refused_from is not None and installed >= refused_from >= (2,)


class _BeforeMmdet:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "mmdet":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)  # type: ignore[arg-type]
        if _mmdet_would_fail():
            import mmcompat  # noqa: F401
        # The caller is part-way through sys.meta_path, which has just changed, so search afresh.
        return find_spec(name)


if os.environ.get("MMCOMPAT_DISABLE", "0") in ("", "0"):
    sys.meta_path.insert(0, _BeforeMmdet())  # type: ignore[arg-type]

"""Imports mmcompat first when OpenMMLab is about to fail as it stands, before any config could ask for it.

mmcompat.pth loads this at every interpreter start, so the top level imports only what `site` already has.
"""

import os
import sys

_LIBRARIES = ("mmdet", "mmseg", "mmrotate", "mmyolo", "mmpretrain", "mmpose", "mmocr")


def _version_in(spec: object, file_name: str, variable: str) -> "tuple[int, ...]":
    import re

    try:
        with open(os.path.join(os.path.dirname(getattr(spec, "origin", None) or ""), file_name), "rb") as file:
            found = re.search(rb"^ *(?:%s) = .(\d+)\.(\d+)\.(\d+)" % variable.encode(), file.read(), re.MULTILINE)
    except OSError:
        return ()
    return tuple(map(int, found.groups())) if found else ()


def _lacks_compiled_ops() -> bool:
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    mmcv = find_spec("mmcv")
    return mmcv is not None and PathFinder.find_spec("mmcv._ext", mmcv.submodule_search_locations) is None


def _compiled_ops_fail() -> bool:
    """They may also be built for another torch."""
    try:
        __import__("torch")
        __import__("mmcv._ext")
    except ImportError:
        return True
    return False


def _library_would_fail(name: str) -> bool:
    from importlib.util import find_spec

    library = find_spec(name)
    if library is None or find_spec("mmcv") is None:
        return False
    for package, variable in (("mmcv", "mmcv_maximum_version|MMCV_MAX"), ("mmdet", "mmdet_maximum_version")):
        if limit := _version_in(library, "__init__.py", variable):
            installed = _version_in(find_spec(package), "version.py", "__version__")
            if installed > limit or installed == limit >= (2,):  # with mmcv 1.x, the limit itself is allowed
                return True
    has_new_flag = any(word.startswith("--local-rank") for word in sys.argv) and _version_in(
        find_spec("mmcv"), "version.py", "__version__"
    ) < (2,)
    return _lacks_compiled_ops() or has_new_flag


def _package_configs_would_fail() -> bool:
    """mmengine resolves `_base_ = 'mmdet::...'` through pkg_resources, which setuptools removed."""
    from importlib.util import find_spec

    return find_spec("pkg_resources") is None and any(map(find_spec, _LIBRARIES))


_WOULD_FAIL = {
    **{name: lambda name=name: _library_would_fail(name) for name in _LIBRARIES},
    "mmcv.ops": _compiled_ops_fail,
    "mmengine": _package_configs_would_fail,
}


class _BeforeOpenMMLab:
    def __init__(self) -> None:
        self._awaited = dict(_WOULD_FAIL)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._awaited or "mmcompat" in sys.modules or not self._awaited.pop(name)():
            return None
        from importlib.util import find_spec

        import mmcompat  # noqa: F401

        # The caller is part-way through sys.meta_path, which has just changed, so search afresh.
        return find_spec(name)


def _lend_sequence_once(name: str) -> object:
    """mmdet 2.x's browse_dataset.py begins with `from collections import Sequence`, which Python 3.10 removed."""
    import collections.abc

    if name != "Sequence":
        raise AttributeError(f"module 'collections' has no attribute {name!r}")
    if sys._getframe(1).f_globals["__name__"] == "__main__":  # the import machinery asks first
        del vars(collections)["__getattr__"]
    return collections.abc.Sequence


def _is_torchrun_of_our_job(words: "list[str]") -> bool:
    """An elastic one, with a config that names mmcompat."""
    if not any(word.endswith(("torchrun", "torch.distributed.run")) for word in words[:4]) or "c10d" not in " ".join(
        words
    ):
        return False
    for word in (word for word in words if word.endswith(".py") and os.path.isfile(word)):
        with open(word, "rb") as file:
            if b"mmcompat" in file.read():
                return True
    return False


if os.environ.get("MMCOMPAT_DISABLE", "0") in ("", "0"):
    sys.meta_path.insert(0, _BeforeOpenMMLab())  # type: ignore[arg-type]
    if any(word.endswith("browse_dataset.py") for word in getattr(sys, "orig_argv", ())):
        vars(__import__("collections"))["__getattr__"] = _lend_sequence_once
    if _is_torchrun_of_our_job(getattr(sys, "orig_argv", [])):
        # With torch's default, a node that joins never learns where the ranks' store is.
        os.environ.setdefault("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")

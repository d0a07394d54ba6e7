"""The libraries with newer mmcv, mmdet, numpy and torch than they were written for."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from packaging.version import Version

from mmcompat.patching import Overlay, around_import, replaces
from mmcompat.versions import LIBRARIES, MMCV_1, installed, package_folder

_GATES = "A library refuses mmcv 1.7, mmcv 2.2 or mmdet 3.3, with which it works."
_NEWEST_RUN = {"mmcv": {1: 7, 2: 2}, "mmdet": {2: 28, 3: 3}}  # the minor version, by the major
_LIMITS = re.compile(r"""(?im)^ *(mmcv|mmdet)_(min|max)(?:imum_version)? = ['"](.+?)['"]""")
_REMOVED = dict(int=int, float=float, bool=bool, object=object, str=str, complex=complex, long=int, int0=np.intp)
_REMOVED.update(float_=np.float64, bool8=np.bool_, Inf=np.inf, NaN=np.nan, in1d=np.isin, product=np.prod)  # type: ignore[call-overload]
_SCORERS = ("xtcocotools", "lvis", "cityscapesscripts", "panopticapi", "trackeval")
# Research repositories keep their own code in the last two.
_ALIAS_USERS = (*LIBRARIES, "mmcv", "e2cnn", "imgaug", *_SCORERS, "projects", "mmcv_custom")


@replaces(
    "numpy-aliases",
    [f"{package}.*:np" for package in _ALIAS_USERS],
    ["numpy>=1.24"],
    "These packages use names that numpy has removed, such as `np.int`.",
    local=True,
)
def restore_aliases(numpy: Any) -> Any:
    return _numpy_with_aliases() if numpy is np else numpy


@functools.lru_cache(maxsize=None)
def _numpy_with_aliases() -> Overlay:
    """It holds numpy's own names too, which are then as quick to look up as before."""
    return Overlay(np, **{**_REMOVED, **{name: each for name, each in vars(np).items() if not name.startswith("_")}})


def _pass_version_assertions(library: str) -> Iterator[None]:
    """While its `__init__` runs, a package that is too new for it, but that we have run, shows the oldest version."""
    source = ((package_folder(library) or Path()) / "__init__.py").read_text("utf-8")
    limits = {(name.lower(), end.lower()): version for name, end, version in _LIMITS.findall(source)}
    shown = {}
    with contextlib.ExitStack() as changes:
        for name, newest_run in _NEWEST_RUN.items():
            real, oldest, newest = installed(name), limits.get((name, "min")), limits.get((name, "max"))
            is_refused = real and oldest and newest and real >= Version(newest) and real.major == Version(oldest).major
            if real and is_refused and real.minor <= newest_run.get(real.major, -1):
                package = shown[name] = vars(importlib.import_module(name))
                changes.callback(package.update, __version__=package["__version__"])
                package["__version__"] = oldest
        yield
    names = vars(sys.modules[library])
    for name, package in shown.items():
        names[f"{name}_version"] = names["digit_version"](package["__version__"])


for _library in ("mmdet", "mmseg", "mmyolo", "mmocr"):
    around_import("mmcv-version", _library, [], _GATES)(functools.partial(_pass_version_assertions, _library))


def accept_new_flag() -> Iterator[None]:
    """Before the tool parses its arguments, unless it knows the new spelling."""
    script = Path(sys.argv[0] if sys.argv else "")
    if (
        any(word.startswith("--local-rank") for word in sys.argv)
        and script.is_file()
        and b"--local-rank" not in script.read_bytes()
    ):
        sys.argv[:] = [re.sub("^--local-rank", "--local_rank", word) for word in sys.argv]
    yield


for _module in ("mmdet.apis", "mmseg.apis"):
    around_import(
        "local-rank", _module, [*MMCV_1, "torch>=2"], "`dist_train.sh` works, whose launcher now writes `--local-rank`."
    )(accept_new_flag)

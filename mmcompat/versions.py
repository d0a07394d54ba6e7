"""What is installed, found without importing it."""

from __future__ import annotations

import functools
import importlib.util
import re
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

LIBRARIES = ("mmdet", "mmseg", "mmrotate", "mmyolo", "mmpretrain", "mmpose", "mmocr")
# Published under several names (mmcv, mmcv-full, mmcv-lite, forks) or copied, so their own version file is read.
OPENMMLAB = ("mmcv", "mmengine", *LIBRARIES)
# The onedl forks name their distribution there.
_VERSION_LINE = re.compile(r"""__version__ = (?P<distribution>version\()?['"](?P<text>.+?)['"]""")


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


@functools.lru_cache(maxsize=None)
def installed(name: str) -> Version | None:
    if name in OPENMMLAB:
        folder = package_folder(name)
        file = folder and folder / "version.py"
        found = file and file.is_file() and _VERSION_LINE.search(file.read_text("utf-8"))
        if not found:
            return None
        if not found["distribution"]:
            return Version(found["text"])
        name = found["text"]
    from importlib import metadata

    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


@functools.lru_cache(maxsize=None)
def satisfied(requirement: str) -> bool:
    """Whether a requirement such as 'torch>=2.1' holds. A pre-release counts as its release."""
    wanted = Requirement(requirement)
    version = installed(wanted.name)
    return version is not None and wanted.specifier.contains(version.base_version)


def mmcv_is_compiled() -> bool:
    folder = package_folder("mmcv")
    return folder is not None and PathFinder.find_spec("mmcv._ext", [str(folder)]) is not None


# For a patch's versions.
MMCV_1, MMCV_2, ANY_VERSION = ("mmcv<2",), ("mmcv>=2",), ()

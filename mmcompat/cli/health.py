"""What stands between this installation and a training run."""

from __future__ import annotations

import dataclasses
import sys
import traceback
from typing import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from mmcompat.patching import is_disabled
from mmcompat.versions import LIBRARIES, installed, package_folder

# The ends of what has been run. docs/compatibility.md lists the combinations.
_TESTED = {
    "Python": ">=3.8,<3.16",
    "torch": ">=1.12,<2.17",
    "mmcv": ">=1.7,<2.4",
    "mmdet": ">=2.11,<3.6",
    "mmengine": ">=0.10,<0.11",
}
_REINSTALL_OPENCV = "pip install --force-reinstall --no-deps opencv-python-headless"
# What an import error says, and the fix.
_IMPORT_FIXES = (
    ("libGL.so", _REINSTALL_OPENCV),
    ("libgthread", _REINSTALL_OPENCV),
    ("libxcb", _REINSTALL_OPENCV),
    ("'cv2'", _REINSTALL_OPENCV),
    ("pkg_resources", "pip install 'setuptools<81'"),
    ("distutils", "pip install setuptools"),
    ("torchvision::nms", "Install the torchvision that was released with this torch, from the same index."),
    ("dtype size changed", "pip install --force-reinstall --no-deps pycocotools"),
    ("multiarray", "pip install 'numpy<2'"),
    ("Numpy is not available", "pip install 'numpy<2'"),
    ("incompatible", "Pair mmdet 2.x with mmcv 1.7, or mmdet 3.x with mmcv 2.x and mmengine."),
)


@dataclasses.dataclass(frozen=True)
class Problem:
    fatal: bool
    what: str
    fix: str


def problems() -> Iterator[Problem]:
    """Imports the whole stack to find out."""
    for name in (name for name in LIBRARIES if package_folder(name) and not installed(name)):
        fix = "Its setup.py writes that file. For mmdet 1.x, leave that folder and use `mmcompat migrate`."
        yield Problem(True, f"the {name} in {package_folder(name)} has no version.py", fix)
        return
    missing = [name for name in ("torch", "mmcv") if installed(name) is None]
    missing += ["mmdet"] * (not any(map(installed, LIBRARIES)))
    if missing:
        yield Problem(True, f"{', '.join(missing)} not installed", "Install mmcompat with its extra mmdet2 or mmdet3.")
        return
    if is_disabled():
        yield Problem(False, "MMCOMPAT_DISABLE is set, so nothing is patched", "unset MMCOMPAT_DISABLE")
    if "_mmcompat_startup" not in sys.modules:
        yield Problem(
            False,
            "the start-up hook is not loaded, so mmdet's own tools may fail before they read custom_imports",
            "Install mmcompat with pip instead of putting it on PYTHONPATH, or use `mmcompat train`.",
        )
    for name, tested in _TESTED.items():
        version = Version("{}.{}".format(*sys.version_info)) if name == "Python" else installed(name)
        if version is not None and not SpecifierSet(tested).contains(version.base_version):
            yield Problem(False, f"{name} {version} is untested", f"If something fails, try {name}{tested}.")
    yield from _import_problems()


def _import_problems() -> Iterator[Problem]:
    try:
        import cv2  # noqa: F401
        import pycocotools.mask  # noqa: F401
        import torch
        import torchvision  # noqa: F401

        torch.zeros(1).numpy()
        from mmcompat import integrations

        libraries = [each for each in integrations.LIBRARIES if each.is_installed()]
        (libraries[0] if libraries else integrations.installed_mmdet()).import_all()
    except Exception as error:  # a broken installation raises anything
        statement, cause = traceback.extract_tb(error.__traceback__)[0].line or "", f"{type(error).__name__}: {error}"
        fix = next((fix for sign, fix in _IMPORT_FIXES if sign in cause), "Install that package again.")
        yield Problem(True, f"`{statement.partition('  #')[0]}` fails ({cause})", fix)
        return
    for library in libraries:
        try:
            library.import_all()
        except Exception as error:
            fix = "docs/libraries.md lists what to install with it."
            yield Problem(False, f"{library.name} does not import ({type(error).__name__}: {error})", fix)
    for lacking in dict.fromkeys(each for library in libraries for each in library.lacks()):
        yield Problem(False, f"runs lack {lacking}", "Keep upstream's names in this copy of the library.")
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        yield Problem(False, "this torch has no Gloo, so it trains in one process only", "Install torch from PyPI.")

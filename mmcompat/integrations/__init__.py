"""The only code that imports OpenMMLab. Each patch is a few lines that call the other packages.

Importing this declares every patch. It happens just before OpenMMLab's own import, which these modules therefore
make only inside their functions.
"""

from __future__ import annotations

from mmcompat.errors import UserError
from mmcompat.integrations import engine, library, mmcv, mmdet, mmocr, mmpose, mmpretrain, mmrotate, mmseg, mmyolo  # noqa: F401
from mmcompat.integrations.engine.mmengine.runner import declare_runs
from mmcompat.integrations.library.base import BaseLibrary
from mmcompat.integrations.library.cuda import cuda_means_cpu
from mmcompat.interfaces import Config, DetectionLibrary, Library
from mmcompat.versions import installed

SISTERS: tuple[BaseLibrary, ...] = (
    mmseg.LIBRARY,
    mmrotate.LIBRARY,
    mmyolo.LIBRARY,
    mmpretrain.LIBRARY,
    mmpose.LIBRARY,
    mmocr.LIBRARY,
)
LIBRARIES = (*mmdet.LIBRARIES, *SISTERS)
_LEFT_OUT = ("mmdet3d", "mmaction", "mmagic", "mmedit", "mmtrack", "mmflow", "mmselfsup", "mmrazor", "mmcls")


def library_for(config: Config) -> Library | None:
    """A scope of the user's own is taken to build on mmdet."""
    if config.get("default_scope") in _LEFT_OUT:
        return None
    owners = [each for each in SISTERS if each.owns(config)] or [*mmdet.LIBRARIES]
    return next((each for each in owners if each.is_installed()), None)


def required_library(config: Config) -> Library:
    if (found := library_for(config)) is not None:
        return found
    if config.get("default_scope") in _LEFT_OUT:
        covered = ", ".join(dict.fromkeys(each.name for each in LIBRARIES))
        raise UserError(f"{config.filename} is for {config['default_scope']}. mmcompat covers only {covered}.")
    for owner in (each for each in SISTERS if each.owns(config)):
        wanted, found_version = owner.name + owner.versions, installed(owner.name) or "not installed"
        raise UserError(f"{config.filename} needs {wanted}, which is {found_version}. See docs/libraries.md.")
    return installed_mmdet()


def installed_mmdet(config: Config = None) -> DetectionLibrary:
    """For a command that only mmdet has."""
    if config is not None and (name := required_library(config).name) != "mmdet":
        raise UserError(f"{config.filename} is for {name}, and this command takes only mmdet's configs.")
    found = next((each for each in mmdet.LIBRARIES if each.is_installed()), None)
    if found is None or installed("mmcv") is None:
        missing = "mmdet 2.x or 3.x" if found is None else "mmcv"
        raise UserError(f"{missing} is not installed. Install mmcompat with its extra `mmdet2` or `mmdet3`.")
    return found


declare_runs(library_for, cuda_means_cpu)

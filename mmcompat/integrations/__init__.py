"""The only code that imports OpenMMLab. Each patch is a few lines that call the other packages.

Importing this declares every patch. It happens just before OpenMMLab's own import, which these modules therefore
make only inside their functions.
"""

from __future__ import annotations

from mmcompat.errors import UserError
from mmcompat.integrations import engine, mmcv, mmdet  # noqa: F401
from mmcompat.integrations.engine.mmengine.runner import declare_runs
from mmcompat.interfaces import Config, Library
from mmcompat.versions import installed

LIBRARIES: tuple[Library, ...] = (*mmdet.LIBRARIES,)


def library_for(config: Config) -> Library | None:
    return next((library for library in LIBRARIES if library.is_installed()), None)


def installed_library() -> Library:
    library = library_for(None)
    if library is None or installed("mmcv") is None:
        missing = "mmdet" if library is None else "mmcv"
        raise UserError(f"{missing} is not installed. Install mmcompat with its extra `mmdet2` or `mmdet3`.")
    return library


declare_runs(library_for)

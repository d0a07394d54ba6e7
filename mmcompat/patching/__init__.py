"""Every change to upstream is a declared `Patch`, which can be listed and undone."""

from mmcompat.patching.applying import apply, declare_later, is_disabled, patches, undo, without_target
from mmcompat.patching.declaring import Original, Overlay, Patch, arguments, around_import, replaces, wraps

__all__ = [
    "Original",
    "Overlay",
    "Patch",
    "apply",
    "arguments",
    "around_import",
    "declare_later",
    "is_disabled",
    "patches",
    "replaces",
    "undo",
    "without_target",
    "wraps",
]

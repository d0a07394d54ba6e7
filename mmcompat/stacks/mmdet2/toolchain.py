"""mmcv 1.x with newer tools."""

from __future__ import annotations

from typing import Any

from mmcompat.patching import wraps


@wraps(
    "yapf-verify",
    "mmcv.utils.config:FormatCode",
    ["mmcv<1.7.2", "yapf>=0.40.2"],
    "mmcv passes `verify`, which yapf removed.",
    local=True,
)
def format_without_verify(original: Any, *args: Any, verify: bool = False, **kwargs: Any) -> Any:
    return original(*args, **kwargs)

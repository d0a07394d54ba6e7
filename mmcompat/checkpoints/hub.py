"""Weights named hf://OWNER/MODEL[@REVISION][/FILE]."""

from __future__ import annotations

import re
from typing import Any

from mmcompat.errors import UserError

PREFIX = "hf://"
_NAME = re.compile(r"hf://(?P<model>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<file>.+))?")


def download(name: str) -> str:
    """The file in the hub's cache. That cache is locked, so the ranks of a node download it once."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise UserError(f"{name} is not of the form hf://OWNER/MODEL, such as hf://timm/resnet50.tv_in1k.")
    try:
        import huggingface_hub
    except ImportError:
        raise UserError(f"{name} needs the hub's client: pip install huggingface_hub") from None
    wanted: dict[str, Any] = dict(
        repo_id=parts["model"], filename=parts["file"] or "model.safetensors", revision=parts["revision"]
    )
    cached = huggingface_hub.try_to_load_from_cache(**wanted)
    try:
        return cached if isinstance(cached, str) else str(huggingface_hub.hf_hub_download(**wanted))
    except Exception as error:  # the client's errors change with its HTTP library
        cause = str(error).strip().partition("\n")[0][:150] or type(error).__name__
        raise UserError(
            f"Cannot download {name} ({cause}). "
            f"Check the name. On a node without a connection, fetch {wanted['filename']} from "
            f"https://huggingface.co/{parts['model']} elsewhere, and put that file's path in the config."
        ) from error

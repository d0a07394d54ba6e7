"""Naming, when a model is built, the ops that it would fail on later."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from mmcompat.errors import UserError
from mmcompat.stacks.common.ops import has_compiled_ops

# By mmcv's module of a layer, or by a `type` in the config.
_GPU_KERNEL_ONLY = {"carafe", "deform_roi_pool", "masked_conv", "roi_pool", "prroi_pool", "border_align"}
_COMPILED_ONLY = {"soft_nms": "soft_nms", "ScoreHLRSampler": "nms_match", "roi_align_rotated": "roi_align_rotated"}
_COMPILED_ON_A_GPU = {"multi_scale_deform_attn"}  # it has a plain version for the CPU only


def require_ops(model: Any, config: Any, on_cpu: bool) -> None:
    used = {*_types_in(config), *_op_modules(model)}
    compiled = has_compiled_ops()
    needs = {}
    if on_cpu or not compiled:
        needs.update(dict.fromkeys(used & _GPU_KERNEL_ONLY, "a GPU and compiled mmcv"))
    if not compiled:
        ops = {_COMPILED_ONLY[name] for name in used & set(_COMPILED_ONLY)}
        needs.update(dict.fromkeys(ops if on_cpu else ops | used & _COMPILED_ON_A_GPU, "compiled mmcv"))
    if needs:
        listed = "; ".join(f"{op} needs {what}" for op, what in sorted(needs.items()))
        raise UserError(f"This model uses ops that cannot run here: {listed}. Provide that, or use another config.")


def _op_modules(model: Any) -> Iterator[str]:
    for kind in {type(layer) for layer in model.modules()}:
        for base in kind.__mro__:
            if base.__module__.startswith("mmcv.ops."):
                yield base.__module__.rpartition(".")[2]


def _types_in(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        if isinstance(node.get("type"), str):
            yield node["type"]
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from _types_in(child)

"""Naming, when a model is built, the ops that it would fail on later. No config that mmdet ships has one."""

from __future__ import annotations

from typing import Any

from mmcompat.errors import UserError
from mmcompat.stacks.common.ops import has_compiled_ops

# mmcv's modules whose layers run anywhere, and those with a CPU kernel when mmcv is compiled.
_PLAIN = {
    *("carafe", "cc_attention", "corner_pool", "deform_conv", "deform_roi_pool", "deprecated_wrappers", "focal_loss"),
    *("fused_bias_leakyrelu", "masked_conv", "merge_cells", "modulated_deform_conv", "multi_scale_deform_attn"),
    *("point_sample", "roi_align", "roi_pool", "saconv", "sync_bn"),
}
_CPU_KERNELS = {
    "bezier_align",
    "psa_mask",
    "roi_align_rotated",
    "sparse_conv",
    "sparse_modules",
    "sparse_pool",
    "voxelize",
}


def require_ops(model: Any, on_cpu: bool) -> None:
    homes = {base.__module__ for kind in {type(layer) for layer in model.modules()} for base in kind.__mro__}
    used = {home.rpartition(".")[2] for home in homes if home.startswith("mmcv.ops.")}
    missing = used - _PLAIN
    if has_compiled_ops():
        missing = missing - _CPU_KERNELS if on_cpu else set()
    if missing:
        needs = [f"{op} needs {'' if op in _CPU_KERNELS else 'a GPU and '}compiled mmcv" for op in sorted(missing)]
        raise UserError(f"This model uses ops that cannot run here: {'; '.join(needs)}.")

"""Matrix products through oneDNN on the CPU. torch gives float32 to MKL, which runs at half speed on AMD."""

from __future__ import annotations

import torch
from torch import Tensor

from mmcompat import choices, settings
from mmcompat.versions import satisfied

# In torch 2.0 it insists on an activation.
_HAS_LINEAR = satisfied("torch>=2.1") and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, outside autograd."""
    suits = left.dtype == torch.float32 and left.device.type == "cpu" and has_onednn() and settings.current().tuning
    if suits and choices.ours_wins("matrix product", left.numel() * right.shape[1]):
        return product_by_onednn(left, right)
    return left @ right


def product_by_onednn(left: Tensor, right: Tensor) -> Tensor:
    if left.stride(1) != 1 and right.stride(1) == 1 and right.shape[1] < 0.9 * left.shape[0]:
        return _onednn(right.T, left).T  # one of the two has to be transposed: the smaller
    return _onednn(left, right.T)


def _onednn(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`. It copies `rows` if they are transposed, and takes `weight` either way."""
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()
    if _HAS_LINEAR:
        return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, None, "none", [], "")
    if 1 in (*rows.shape, len(weight)):  # whose layout torch 1.x mistakes
        return rows @ weight.T
    image = rows.contiguous()[None, :, None].permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, weight.contiguous()[:, :, None, None], None, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(len(rows), -1)


def batch_product(left: Tensor, right: Tensor) -> Tensor:
    return product(left[0], right[0])[None] if len(left) == 1 else torch.bmm(left, right)

"""Sigmoid focal loss, which mmdet asks mmcv for on a GPU."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcompat.ops.sampling import working_type


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`target` holds class indices, with the class count for background. 'mean' divides by the rows."""
    logits = input.to(working_type(input))
    positive = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margin = torch.where(positive, logits, -logits)
    balance = positive * (2 * alpha - 1) + (1 - alpha)
    loss = -balance * torch.exp(gamma * F.logsigmoid(-margin)) * F.logsigmoid(margin)
    if weight is not None:
        loss = loss * weight[target, None]
    if reduction == "none":
        return loss
    return loss.sum() / (len(logits) if reduction == "mean" else 1)

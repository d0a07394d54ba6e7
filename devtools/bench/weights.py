"""Weights for timing and for tests."""

from __future__ import annotations

from typing import Any

import torch


def fill(model: Any) -> None:
    """Seeded weights that behave like trained ones: steady activations, and offsets of about a pixel."""
    torch.manual_seed(0)
    state = model.state_dict()
    for name, tensor in state.items():
        if name.endswith("weight_gamma"):
            tensor.fill_(state[name[: -len("_gamma")]][0].numel() ** -0.5)
        elif name.endswith(("weight", "weight_diff")) and tensor.dim() > 1:
            is_small = any(word in name for word in ("diff", "context", "switch", "rfp_conv", "_cls", "_reg", "kernel"))
            tensor.normal_(0, tensor[0].numel() ** -0.5 * (0.1 if is_small else 1))
        elif name.endswith("conv_cls.bias"):
            tensor.fill_(-2.35)  # a few cells score above SOLOv2's threshold
        elif name.endswith("bias"):
            tensor.normal_(0, 0.7 if "offset" in name else 0.01)
        elif name.endswith("bn3.weight"):
            tensor.fill_(0.3)

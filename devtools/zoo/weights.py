"""Random weights and statistics that behave like trained ones, for any architecture."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import nn

_NORMS = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, nn.LayerNorm)


def randomise(model: nn.Module, forward: Callable[[], object]) -> None:
    """A new BatchNorm is the identity and a new offset is zero, which would hide faults.

    Each layer is scaled, during `forward`, until what it gives is about as large as in a trained model.
    """
    handles: dict[nn.Module, Any] = {}

    def steady(layer: Any, _: Any, output: Any) -> Any:
        handles.pop(layer).remove()
        is_listed = isinstance(output, list)  # TridentNet's branches
        factor = layer.wanted_size / float(
            (output[0] if is_listed else output).detach().square().mean().sqrt().nan_to_num(0) or layer.wanted_size
        )
        for name in ("weight_gamma" if hasattr(layer, "weight_gamma") else "weight", "bias"):
            if getattr(layer, name, None) is not None:
                getattr(layer, name).data *= factor
        return [each * factor for each in output] if is_listed else output * factor

    for name, layer in model.named_modules():
        own: Any = dict(layer.named_parameters(recurse=False), **dict(layer.named_buffers(recurse=False)))
        for key in own:
            if any(word in key for word in ("embed", "bias_table", "projection")):  # empty or zero until `init_weights`
                own[key].data.normal_(0, 0.5)
        if isinstance(layer, _NORMS) or type(layer).__name__ == "L2Norm":  # whose weight starts as raw memory
            for key, tensor in own.items():
                if key in ("weight", "running_var"):
                    # Small branches, as after training. Otherwise a deep network multiplies every rounding error.
                    tensor.data.uniform_(0.5, 1.5).mul_(0.3 if key == "weight" and name.endswith("bn3") else 1)
                elif tensor.is_floating_point():
                    # Mostly active units, for the same reason.
                    tensor.data.normal_(1 if key == "bias" else 0, 0.3)
        elif own.get("weight", torch.empty(0)).dim() > 1 and not isinstance(layer, nn.Embedding):
            for key in own.keys() & {"weight", "weight_diff", "bias"}:
                own[key].data.normal_(
                    0, 0.1 if key == "bias" else own[key][0].numel() ** -0.5 / (1 if key == "weight" else 10)
                )
            vars(layer)["wanted_size"] = (
                0.3 if any(word in name for word in ("offset", "context", "reg", "rfp_conv")) else 1
            )
            handles[layer] = layer.register_forward_hook(steady)
    statistics = {name: buffer.clone() for name, buffer in model.named_buffers() if "running_" in name}
    with torch.no_grad():
        forward()
        for name, buffer in model.named_buffers():
            buffer.copy_(statistics.get(name, buffer))
    for handle in handles.values():
        handle.remove()

"""One variant in a process of its own, so that its peak memory is its own. It answers a JSON request a line."""

from __future__ import annotations

import copy
import json
import os
import pickle
import resource
import sys
import time
from pathlib import Path
from typing import Any

import mmcv
import torch

IS_LINE_2 = mmcv.__version__.startswith("1.")


def build(folder: Path, variant: str) -> tuple[Any, Any]:
    settings = pickle.loads((folder / "config.pkl").read_bytes())
    if variant == "stock":
        mmcv.__version__ = min(mmcv.__version__, "2.1.0")  # the one edit without which mmdet 3.3.0 does not import
    else:
        import mmcompat
        from mmcompat.tuning.machine import keep_freed_memory

        mmcompat.configure(precision="bf16" if variant == "bf16" else "fp32")
        keep_freed_memory()
    if IS_LINE_2:
        from mmdet.models import build_detector

        model = build_detector(mmcv.Config(settings).model)
    else:
        from mmdet.utils import register_all_modules
        from mmengine import Config
        from mmengine.runner import Runner

        register_all_modules()
        model = Runner.build_model(None, Config(settings).model)
    fill(model)
    return model, pickle.loads((folder / "batch.pkl").read_bytes())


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


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    folder, variant = Path(sys.argv[1]), sys.argv[2]
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    model, batch = build(folder, variant)
    wrapped = model
    if "RANK" in os.environ:
        import mmcompat
        from mmcompat.distributed import meeting

        meeting.start("gloo")
        wrapped = mmcompat.MMDistributedDataParallel(model, broadcast_buffers=False)
    elif IS_LINE_2:
        wrapped = mmcv.parallel.MMDataParallel(model)
    # A rate of zero does all of a step's work, and keeps every step the same.
    optimizer = torch.optim.SGD(
        [p for p in model.parameters() if p.requires_grad], lr=0, momentum=0.9, weight_decay=1e-4
    )

    def train() -> dict[str, float]:
        model.train()
        optimizer.zero_grad()
        if IS_LINE_2:
            outputs = wrapped.train_step(batch, optimizer)
            loss, terms = outputs["loss"], outputs["log_vars"]
        else:
            loss, terms = model.parse_losses(
                wrapped(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss")
            )
        loss.backward()
        optimizer.step()
        return {name: float(value) for name, value in terms.items() if "loss" in name}

    @torch.no_grad()
    def infer() -> None:
        model.eval()
        if IS_LINE_2:
            model(img=[batch["img"].data[0][:1]], img_metas=[batch["img_metas"].data[0][:1]], return_loss=False)
        else:
            model.test_step({key: copy.deepcopy(value[:1]) for key, value in batch.items()})

    def save_gradients() -> None:
        torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).numpy().tofile(folder / variant)

    print("{}", file=answers, flush=True)
    for request in sys.stdin:
        torch.manual_seed(0)
        started = time.perf_counter()
        losses = dict(train=train, infer=infer, gradients=save_gradients)[request.strip()]()
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(json.dumps(dict(seconds=seconds, peak=peak, losses=losses)), file=answers, flush=True)


if __name__ == "__main__":
    main()

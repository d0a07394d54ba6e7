"""One variant of one task, through mmdet's own tool or API, in a process whose peak memory is its own.

`worker.py FOLDER TASK [FLAGS]` does one step or image for each line that it reads, and answers with its time.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import time
from pathlib import Path
from typing import Any, Callable

import mmcv
import torch

IS_LINE_2 = mmcv.__version__.startswith("1.")
_answers = os.fdopen(os.dup(1), "w")
_started = time.perf_counter()


def take_turn() -> None:
    """Reports on the last one, and waits for the next."""
    global _started
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    seconds = time.perf_counter() - _started
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20
    print(json.dumps(dict(seconds=seconds, peak=peak)), file=_answers, flush=True)
    if not sys.stdin.readline():
        os._exit(0)
    _started = time.perf_counter()


def train(folder: Path) -> None:
    import mmdet

    if IS_LINE_2:
        from mmcv.runner import HOOKS, Hook
    else:
        from mmengine.hooks import Hook
        from mmengine.registry import HOOKS
    HOOKS.register_module("Turns", module=type("Turns", (Hook,), dict(before_train_iter=lambda *_, **__: take_turn())))
    tool = str(Path(mmdet.__file__).parent / ".mim/tools/train.py")
    sys.argv = [tool, str(folder / "config.py"), "--work-dir", str(folder / f"run{os.getpid()}"), *sys.argv[3:]]
    runpy.run_path(tool, run_name="__main__")


def _detector(folder: Path) -> Any:
    from mmdet.apis import init_detector

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = init_detector(str(folder / "config.py"), None, device=device, **{} if IS_LINE_2 else dict(palette="coco"))
    model.load_state_dict(torch.load(folder / "weights.pth")["state_dict"], strict=False)
    return model


def _repeat(task: Callable[[], object]) -> None:
    while True:
        take_turn()
        task()


def infer(folder: Path) -> None:
    from mmdet.apis import inference_detector

    model = _detector(folder)
    _repeat(lambda: inference_detector(model, str(folder / "val/1.jpg")))


class _Network(torch.nn.Module):
    """All that comes before the boxes are decoded. Of a model with proposals or queries, its backbone and neck."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> Any:
        maps, head = (
            self.model.extract_feat(image),
            getattr(self.model, "rpn_head", None) or getattr(self.model, "bbox_head", None),
        )
        return head(maps) if head is not None and not hasattr(self.model, "encoder") else maps


def network(folder: Path, in_onnxruntime: bool = False) -> None:
    model = _Network(_detector(folder)).eval()
    image = torch.randn(1, 3, *json.loads((folder / "size.json").read_text())[::-1])
    if not in_onnxruntime:
        _repeat(torch.no_grad()(lambda: model(image)))

    torch.onnx.export(
        model, (image,), str(folder / "network.onnx"), input_names=["image"], opset_version=17, dynamo=False
    )
    session = _session(str(folder / "network.onnx"))
    _repeat(lambda: session.run(None, dict(image=image.numpy())))


def exported(folder: Path) -> None:

    from mmcompat import cli

    path, picture = str(folder / "model.onnx"), str(folder / "val/1.jpg")
    assert cli.main(["export", str(folder / "config.py"), str(folder / "weights.pth"), "-o", path]) == 0
    session = _session(path)
    _repeat(lambda: session.run(None, dict(image=mmcv.imread(picture, channel_order="rgb"))))


def _session(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # while another has its turn
    return onnxruntime.InferenceSession(path, options)


if __name__ == "__main__":
    os.dup2(2, 1)
    if os.environ["MMCOMPAT_DISABLE"] == "1":
        mmcv.__version__ = min(mmcv.__version__, "2.1.0")  # the one edit without which mmdet 3.3.0 does not import
        os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    if os.environ.get("BENCH_PLAIN_OPS"):
        sys.modules["mmcv._ext"] = None  # type: ignore[assignment]
    tasks: dict[str, Any] = dict(train=train, infer=infer, network=network, onnx=lambda each: network(each, True))
    {**tasks, "exported": exported}[sys.argv[2]](Path(sys.argv[1]))

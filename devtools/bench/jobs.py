"""Shipped configs at a fixed image size, and workers that take turns on them."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import torch

from devtools.installed import LIBRARY, LINE, dialect, draft_over, shipped
from devtools.zoo import agreement
from devtools.zoo.weights import randomise
from mmcompat.interfaces import ConfigDict, Schedule
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.shapes import draw_dataset

# Patterns for each line's name of the config.
MODELS = {
    "Mask R-CNN R50": r"mask_rcnn/mask.rcnn_r50_fpn_1x_coco",
    "RetinaNet R50": r"retinanet/retinanet_r50_fpn_1x_coco",
    "YOLOX-s": r"yolox/yolox_s_8",
    "RTMDet-tiny": r"rtmdet/rtmdet_tiny_8",
    "DINO R50": r"dino/dino-4scale_r50_8xb2-12e",
    "Swin-T Mask R-CNN": r"swin/mask.rcnn_swin-t-p4-w7_fpn_1x",
    "SOLOv2 R50": r"solov2/solov2_r50_fpn_1x",
    "DetectoRS HTC R50": r"detectors/detectors_htc.r50_1x",
}
# Tuning has never been looked at, or changed, for these.
OTHER_MODELS = {
    "FCOS R50": r"fcos/fcos_r50.caffe_fpn_gn-head_1x",
    "YOLOv3 MobileNetV2": r"yolo/yolov3_mobilenetv2_.*320",
    "Cascade R-CNN HRNet": r"hrnet/cascade.rcnn_hrnetv2p.w18.20e",
    "Deformable DETR R50": r"deformable_detr/deformable.detr_r50_16",
    "TOOD R50": r"tood/tood_r50_fpn_1x",
    "CenterNet R18": r"centernet/centernet_(r18_8|resnet18_140)",
}
_KEPT_STEPS = re.compile("Load|Normalize|SegRescale|DefaultFormatBundle|ImageToTensor|Collect|Pack")
_CLASSES = 80
_WARMING_ROUNDS = 2  # DDP arranges its buckets in the second step


def config_of(title: str) -> ConfigDict | None:
    """None where this line has no such model."""
    names = (str(path.relative_to(shipped("configs"))) for path in sorted(shipped("configs").glob("*/*.py")))
    name = next((name for name in names if re.match({**MODELS, **OTHER_MODELS}[title], name)), None)
    return None if name is None else draft_over(name).settings


def prepare(folder: Path, config: ConfigDict, size: tuple[int, int], images: int = 2) -> None:
    """The model, optimiser and hooks stay the config's. Its pipelines only resize, so that every step is alike."""
    data = draw_dataset(folder, 64, 1, side=max(size))
    classes = (*data.classes, *map(str, range(_CLASSES - len(data.classes))))
    dialect.point_at(config, dataclasses.replace(data, classes=classes))
    editing.set_backbone_weights(config["model"], None)
    holder, key = (config["data"], "train") if LINE == 2 else (config["train_dataloader"], "dataset")
    outer, holder[key] = holder[key], editing.leaf_datasets(holder[key])[0]
    steps = [*holder[key]["pipeline"], *(outer.get("pipeline", []) if outer is not holder[key] else [])]
    holder[key]["pipeline"] = _only_resizing(steps, size)
    for name in ("val", "test"):
        dataset = dialect.dataset_of(config, name)
        if LINE == 2:
            dataset["pipeline"][1].update(
                img_scale=size, transforms=_only_resizing(dataset["pipeline"][1]["transforms"], None)
            )
            dataset["pipeline"][1].pop("scale_factor", None)
        else:
            dataset["pipeline"] = _only_resizing(dataset["pipeline"], size)
    for node in editing.dicts_in(config):
        node.update({key: value for key, value in dict(batch_augments=None, lr=1e-12).items() if key in node})
        if "meta_keys" in node:
            node["meta_keys"] = [key for key in node["meta_keys"] if key != "border"] + ["scale_factor"]
    if config["model"]["type"] == "YOLOX" and LINE == 2:
        config["model"].update(input_size=size[::-1], random_size_interval=10**6)
    dialect.set_loaders(config, images, 0)
    dialect.set_schedule(config, Schedule(100, warmup_iterations=2, evaluate_every=100, log_every=50))
    hooks = [hook for hook in config.get("custom_hooks") or () if "EMA" in hook["type"]]
    config.update(custom_hooks=[*hooks, dict(type="Turns")], load_from=str(folder / "weights.pth"))
    config["mmcompat_cfg"] = dict(validate=False, checkpoint_classes="config")
    config = {key: value for key, value in config.items() if key in dialect.known_keys()}
    (folder / "config.py").write_text(rendering.assignments(config) + _PLUGIN)
    (folder / "size.json").write_text(json.dumps(size))
    _save_weights(LIBRARY.engine.config_class()(config), folder / "weights.pth")


_PLUGIN = """custom_imports = dict(imports=[] if __import__("os").environ["MMCOMPAT_DISABLE"] == "1" else ["mmcompat"])
mmcompat_cfg.update(__import__("json").loads(__import__("os").environ["BENCH_SETTINGS"]))
"""


def _only_resizing(steps: Sequence[ConfigDict], size: tuple[int, int] | None) -> list[ConfigDict]:
    kept = [step for step in steps if _KEPT_STEPS.match(step["type"])]
    resizing: list[ConfigDict] = [
        dict(type="Resize", keep_ratio=False, **{"img_scale" if LINE == 2 else "scale": size})
    ]
    resizing.append(dict(type="RandomFlip", **{"flip_ratio" if LINE == 2 else "prob": 0.0}))
    loading = [step for step in kept if step["type"].startswith("Load")]
    return [*loading, *resizing, *(step for step in kept if step not in loading)]


def _save_weights(config: Any, path: Path) -> None:
    """Random ones, with activations of a trained model's size, and a few hundred scores above the threshold."""
    with contextlib.redirect_stdout(io.StringIO()):
        if LINE == 3:
            agreement.start_mmengine()
        model, batch = agreement.build(config, tuning=True), agreement.first_batches(config)[0]
    randomise(model, lambda: agreement.losses_of(model, batch))
    state = model.state_dict()
    for name, tensor in state.items():
        if name.endswith("bias") and len(tensor) % _CLASSES == 0 and "cls" in name and "convs" not in name:
            tensor.fill_(-6)
        elif "convs_pred" in name and name.endswith("bias"):
            tensor.view(3, -1)[:, 4:].fill_(-3)
    torch.save(dict(state_dict=state, meta={}), path)


class Worker:
    def __init__(
        self,
        folder: Path,
        task: str,
        settings: Mapping[str, Any] | None,
        threads: int = 1,
        env: Mapping[str, str] | None = None,
        placed: Callable[[list[Any]], list[str]] = list,
    ) -> None:
        """No `settings` means stock."""
        variables = dict(os.environ, OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads), **env or {})
        variables.update(MMCOMPAT_DISABLE=str(int(settings is None)), BENCH_SETTINGS=json.dumps(settings or {}))
        command = [sys.executable, "-W", "ignore", str(Path(__file__).with_name("worker.py")), str(folder), task]
        self._log = folder / f"{task}-{id(self)}.log"
        with open(self._log, "w") as log:
            command = placed(command + ["--launcher", "pytorch"] * ("RANK" in variables))
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, env=variables
            )
        self.seconds: list[float] = []
        self.peak = 0.0

    def go(self) -> None:
        print(file=self._process.stdin, flush=True)

    def wait(self) -> None:
        # torch 1.x prints a line of its own as it is imported.
        line = next((line for line in self._process.stdout or () if line.startswith("{")), None)
        assert line is not None, self._log.read_text()[-3000:]
        answer = json.loads(line)
        self.seconds.append(answer["seconds"])
        self.peak = answer["peak"]

    def close(self) -> None:
        self._process.communicate()


def in_turns(teams: Sequence[Sequence[Worker]], rounds: int, after_warming: Callable[[], object] = bool) -> None:
    """A team's workers run together. Afterwards each one's `seconds` are those of the rounds."""
    try:
        for worker in (worker for team in teams for worker in team):
            worker.wait()
        for round in range(-_WARMING_ROUNDS, rounds):
            if round == 0:
                after_warming()
            for team in teams:
                for action in (Worker.go, Worker.wait):
                    for worker in team:
                        action(worker)
    finally:
        for worker in (worker for team in teams for worker in team):
            worker.close()
            del worker.seconds[: 1 + _WARMING_ROUNDS]

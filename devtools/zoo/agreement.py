"""A model with mmcompat against the same model without: `agreement.py CONFIG FOLDER`.

It leaves the weights in FOLDER/weights.pth, and the differences in FOLDER/agreement.json.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import torch

import mmcompat
from devtools.installed import LINE, read_config
from devtools.zoo.picks import Picks
from devtools.zoo.trial import LARGEST_LOSS
from devtools.zoo.weights import randomise
from mmcompat import settings
from mmcompat.data.loading.order import reseed
from mmcompat.distributed.sync_bn import convert_for_cpu
from mmcompat.integrations import required_library
from mmcompat.integrations.library.cuda import cuda_means_cpu
from mmcompat.versions import LIBRARIES, mmcv_is_compiled

TOLERANCES = dict(losses=1e-4, outputs=1e-4, gradient=2e-2)  # a ReLU that rounds to the other side moves the last
# Where two scores tie within rounding, NMS and top-k pick other boxes. A fault shows under every seed.
_SEEDS = 3


class Results(NamedTuple):
    losses: dict[str, float]
    gradient: torch.Tensor
    outputs: list[torch.Tensor]


def start_mmengine(scope: str = "mmdet") -> None:
    """As a runner does."""
    from mmengine import MessageHub, init_default_scope

    init_default_scope(scope)
    MessageHub.get_current_instance().update_info_dict(dict(epoch=0, iter=0, max_iters=10, max_epochs=1))


def build(config: Any, tuning: bool) -> Any:
    reseed(0)  # a distilled model's teacher is not in its state
    settings.use(dataclasses.replace(settings.current(), tuning=tuning, precision="fp32"))
    with settings.fixed():
        if LINE == 2:
            models = importlib.import_module(f"{required_library(config).name}.models")
            model = (getattr(models, "build_detector", None) or models.build_segmentor)(copy.deepcopy(config.model))
        else:
            from mmengine.runner import Runner

            settings_of_model = copy.deepcopy(config.model)
            if config.get("data_preprocessor"):
                settings_of_model.setdefault("data_preprocessor", config.data_preprocessor)
            model = Runner.build_model(None, settings_of_model)
    convert_for_cpu(model)  # as stock does in one process
    for layer in model.modules():  # its draws follow the layout in memory
        if isinstance(layer, torch.nn.modules.dropout._DropoutNd):
            layer.p = 0
    return model


def first_batches(config: Any) -> list[Any]:
    """For training and for evaluation."""
    if LINE == 2:
        datasets = importlib.import_module("mmseg.datasets" if "decode_head" in config.model else "mmdet.datasets")
        required_library(config).import_all()
        build_dataloader, build_dataset = datasets.build_dataloader, datasets.build_dataset
        sets = build_dataset(config.data.train), build_dataset(config.data.val, dict(test_mode=True))
        loaders = [build_dataloader(each, size, 0, dist=False, shuffle=size > 1) for each, size in zip(sets, (2, 1))]
    else:
        from mmengine.runner import Runner

        options = list(filter(None, (config.get(f"{name}_dataloader") for name in ("train", "val"))))
        if "NonLinearNeck" in repr(config.model):  # a BatchNorm of two values gives ±1, by the sign of their gap
            options[0] = dict(options[0], batch_size=8)
        loaders = [Runner.build_dataloader(each, seed=0) for each in options]
    reseed(0)
    return [next(iter(loader)) for loader in loaders]


def losses_of(model: Any, batch: Any) -> tuple[torch.Tensor, dict[str, Any]]:
    reseed(0)
    model.train()
    if LINE == 2:
        from mmcv.parallel import MMDataParallel

        outputs = MMDataParallel(model).train_step(copy.deepcopy(batch), None)
        return outputs["loss"], outputs["log_vars"]
    return model.parse_losses(model._run_forward(model.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))


def run(model: Any, state: dict[str, torch.Tensor], batches: list[Any]) -> Results:
    for name, tensor in model.state_dict().items():
        tensor.copy_(state.get(name, tensor))  # e2cnn has more in evaluation
    model.eval()
    vars(model).update({"prototype_inited": False} if "prototype_inited" in vars(model) else {})  # a gallery
    reseed(0)  # SegNeXt draws in evaluation too
    with torch.no_grad(), _recording(model) as outputs:
        if LINE == 2:
            from mmcv.parallel import MMDataParallel

            MMDataParallel(model)(return_loss=False, rescale=True, **copy.deepcopy(batches[1]))
        elif len(batches) > 1:
            model.val_step(copy.deepcopy(batches[1]))
        else:  # self-supervised
            losses_of(model, batches[0])
            model.load_state_dict(state)
    model.zero_grad()
    loss, terms = losses_of(model, batches[0])
    loss.backward()
    gradient = [(p.new_zeros(p.shape) if p.grad is None else p.grad).flatten() for p in model.parameters()]
    return Results(
        {name: float(torch.as_tensor(value).detach()) for name, value in terms.items() if "loss" in name},
        torch.cat(gradient),
        outputs,
    )


@contextlib.contextmanager
def _recording(model: Any) -> Iterator[list[torch.Tensor]]:
    """What backbones, necks and heads return. Through their classes, since a hook would switch tuning off."""
    outputs: list[torch.Tensor] = []

    def note(node: Any) -> None:
        if isinstance(node, torch.Tensor) and node.is_floating_point():
            outputs.append(node.nan_to_num(torch.nan, 1, -1))  # padded text scores -inf
        for child in node if isinstance(node, (list, tuple)) else ():
            note(child)

    def recorded(forward: Any) -> Any:
        @functools.wraps(forward)
        def call(*args: Any, **kwargs: Any) -> Any:
            note(result := forward(*args, **kwargs))
            return result

        return call

    parts = {
        type(part)
        for name, part in model.named_modules()
        if re.search(r"(backbone|neck|image_encoder\.\d)$", name) or type(part).__name__.endswith("Head")
    }
    parts = parts or {type(part) for part in model.children()}
    owners: set[Any] = {next(base for base in kind.__mro__ if "forward" in vars(base)) for kind in parts}
    forwards = {owner: vars(owner)["forward"] for owner in owners if owner.__module__.startswith(LIBRARIES)}
    try:
        for owner, forward in forwards.items():
            owner.forward = recorded(forward)
        yield outputs
    finally:
        for owner, forward in forwards.items():
            owner.forward = forward


def differences(ours: Results, theirs: Results) -> dict[str, float]:
    """Relative to each term's, or each tensor's, own size."""

    def apart(first: torch.Tensor, second: torch.Tensor) -> float:
        if first.shape != second.shape:
            return 1
        return float(((first - second).double().norm() / (second.double().norm() + 1e-9)).nan_to_num(1))

    terms = [[torch.tensor(side.losses.get(name, torch.nan)) for side in (ours, theirs)] for name in theirs.losses]
    is_alike = len(ours.outputs) == len(theirs.outputs) > 0
    return dict(
        losses=max(apart(*pair) for pair in terms),
        outputs=max(map(apart, ours.outputs, theirs.outputs)) if is_alike else 1,
        gradient=apart(ours.gradient, theirs.gradient),
    )


def compare(config: Any, folder: Path) -> dict[str, Any]:
    batches, untuned = first_batches(config), build(config, tuning=False)
    with cuda_means_cpu(untuned):
        return _best_attempt(config, folder, batches, untuned)


def _best_attempt(config: Any, folder: Path, batches: list[Any], untuned: Any) -> dict[str, Any]:
    tuned, picks = build(config, tuning=True), Picks()
    attempts: list[tuple[float, dict[str, Any]]] = []
    for seed in range(_SEEDS):
        reseed(seed)
        randomise(untuned, lambda: losses_of(untuned, batches[0]))
        state = copy.deepcopy(untuned.state_dict())
        against, theirs = "stock", _in_stock(config, state, batches, picks)
        if theirs is None:
            with picks.recorded():
                against, theirs = "untuned", run(untuned, state, batches)
        found = differences(run(tuned, state, batches), theirs)
        if _excess(found) > 1:
            with picks.replayed(), contextlib.suppress(IndexError):  # it made more picks
                given = differences(run(tuned, state, batches), theirs)
                found, against = (given, f"{against}, given its picks") if _excess(given) <= 1 else (found, against)
        excess = _excess(found)
        rounding = differences(run(untuned, _rounded(state), batches), theirs) if excess > 1 else None
        attempts.append(
            (excess, dict(found, rounding=rounding, against=against, seed=seed, loss=theirs.losses["loss"]))
        )
        if excess <= 1:
            break
    torch.save(dict(state_dict=state), folder / "weights.pth")
    excess, best = min(attempts, key=lambda attempt: attempt[0])
    return dict(best, agrees=excess <= 1 and abs(best["loss"]) < LARGEST_LOSS)


def _excess(found: dict[str, float]) -> float:
    return max(found[name] / most for name, most in TOLERANCES.items())


def _rounded(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Off by about float32's last bit, to tell a model that is that sensitive from a fault."""
    return {k: t * (1 + 1e-7 * torch.randn(t.shape)) if t.is_floating_point() else t for k, t in state.items()}


def _in_stock(config: Any, state: dict[str, torch.Tensor], batches: list[Any], picks: Picks) -> Results | None:
    if not mmcv_is_compiled():
        return None
    mmcompat.undo()
    try:
        model = build(config, tuning=False)
        with picks.recorded():
            return run(model, state, batches)
    except Exception as error:  # it has no CPU kernel for an op, or a fault that a patch mends
        print(f"Stock cannot run this model: {type(error).__name__}: {error}")
        return None
    finally:
        mmcompat.apply()


if __name__ == "__main__":
    torch.set_num_threads(1)
    given = read_config(sys.argv[1], import_custom_modules=True)
    if LINE == 3:
        start_mmengine(required_library(given).name)
    Path(sys.argv[2], "agreement.json").write_text(json.dumps(compare(given, Path(sys.argv[2]))))

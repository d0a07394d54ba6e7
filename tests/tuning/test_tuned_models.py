"""Tuning changes the speed and nothing else."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from mmcompat import settings
from mmcompat.recipes import editing
from mmcompat.stacks import adapter
from mmcompat.stacks.common.tuning import tune
from mmcompat.tuning import kernels
from mmcompat.tuning.machine import bf16_obstacle
from mmcompat.tuning.row_pairs import convolve_row_pairs, row_kernels
from mmcompat.tuning.winograd import Winograd
from tests import support
from tests.ops.oracle import assert_same_with_gradients
from tests.support import LINE


@pytest.mark.parametrize("seed", range(12))
def test_winograd_is_a_convolution(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    images, channels, outputs = pick.choice([1, 3, 70]), pick.randint(1, 20), pick.randint(1, 20)
    image = torch.randn(images, channels, pick.randint(1, 19), pick.randint(1, 19))
    assert_same_with_gradients(
        lambda *tensors: Winograd.apply(*tensors).mul_(2),
        lambda *tensors: 2 * torch.conv2d(*tensors, 1, 1),
        *(image, torch.randn(outputs, channels, 3, 3) / 9, torch.randn(outputs)),
        tolerance=5e-4,
    )


@pytest.mark.parametrize("seed", range(12))
def test_row_pairs_are_a_convolution(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    channels, outputs = pick.randint(1, 9), pick.randint(1, 9)
    assert_same_with_gradients(
        lambda image, weight, bias: convolve_row_pairs(image, row_kernels(weight), bias).relu_(),
        lambda *tensors: torch.conv2d(*tensors, 1, 1).relu_(),
        torch.randn(pick.randint(1, 3), channels, 1 + seed, pick.randint(1, 9)),
        *(torch.randn(outputs, channels, 3, 3) / 9, torch.randn(outputs)),
        tolerance=1e-4,
    )


@pytest.mark.skipif(bool(bf16_obstacle()), reason="needs bfloat16")
def test_bfloat16_follows_weights_that_change_between_forwards():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(256, 128, 3, padding=1))
    tuned, image = copy.deepcopy(model), torch.randn(1, 256, 33, 32)
    settings.use(settings.Settings(precision="bf16"))
    tune(tuned)
    for _ in range(2):
        assert 0 < (tuned(image) - model(image)).norm() < 0.01 * model(image).norm()
        for each in (model, tuned):
            each[0].weight.data.neg_()


def test_winograd_gives_exact_zeros_where_a_convolution_does():
    torch.manual_seed(0)
    image, weight = torch.randn(2, 4, 19, 18) * (torch.rand(2, 1, 19, 18) < 0.1), torch.randn(5, 4, 3, 3)
    image[0] = image[0].clamp(max=0)
    assert torch.equal(Winograd.apply(image, weight, None) == 0, torch.conv2d(image, weight, None, 1, 1) == 0)


@pytest.mark.parametrize("channels, outputs, stride", [(200, 130, 1), (130, 300, 2), (300, 3, 1)])
def test_pointwise_convolution(channels, outputs, stride):
    layer = nn.Conv2d(channels, outputs, 1, stride)
    assert_same_with_gradients(
        lambda *tensors: kernels.convolve(layer, *tensors).relu_(),
        lambda *tensors: torch.conv2d(*tensors, stride).relu_(),
        *(torch.randn(2, channels, 40, 39), layer.weight.detach(), layer.bias.detach()),
        tolerance=1e-3,
    )


def step(config, batch, state, **given):
    model = support.build_model(config, given)
    model.load_state_dict(state)
    model.train()
    torch.manual_seed(0)
    if LINE == 2:
        from mmcv.parallel import MMDataParallel

        terms = MMDataParallel(model).train_step(batch, None)
        loss, terms = terms["loss"], terms["log_vars"]
    else:
        loss, terms = model.parse_losses(model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))
    loss.backward()
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.grad is not None])
    return {name: float(value) for name, value in terms.items() if "loss" in name}, gradient


@pytest.mark.parametrize("name", ["solov2-light", "detectors/htc_r50_sac_1x_coco.py"])
def test_losses_and_gradients_are_the_untuned_ones(name, shapes):
    from devtools.bench.worker import fill

    config = support.stock(name if LINE == 2 else name.replace("r50_sac", "r50-sac"), shapes, side=128).settings
    editing.set_backbone_weights(config["model"], None)
    for node in editing.dicts_in(config["model"].get("train_cfg")):
        node.update({"num": 16} if "num" in node else {})
    plan = adapter("splits").of_config(adapter("api").config_class()(config))[0]
    dataset, model = plan.build(), support.build_model(config)
    fill(model)
    np.random.seed(0)
    batch, state = plan.collate([dataset[0], dataset[1]]), model.state_dict()
    stock_losses, stock_gradient = step(config, batch, state, tuning=False)
    losses, gradient = step(config, batch, state, precision="fp32")
    assert losses == pytest.approx(stock_losses, rel=1e-4) and not torch.equal(gradient, stock_gradient)
    assert (gradient - stock_gradient).norm() < 5e-3 * stock_gradient.norm()
    if not bf16_obstacle():
        rounded, gradient = step(config, batch, state, precision="bf16")
        assert rounded != losses and gradient.isfinite().all()
        # Rounding reorders proposals, so the cascade's stages see other RoIs.
        for term in (term for term in losses if term.startswith("loss_")):
            assert rounded[term] == pytest.approx(losses[term], rel=0.1)


class Viewing(nn.Module):
    """A user's module, which reaches into upstream's and calls `.view`."""

    def __init__(self):
        from mmcv.cnn import ConvModule

        super().__init__()
        self.block = ConvModule(4, 4, 3, norm_cfg=dict(type="BN"))

    def forward(self, image):
        return torch.cat([part(image).view(len(image), -1) for part in (self.block, self.block.conv)])


def test_a_users_module_gets_contiguous_maps_and_current_statistics():
    model, image = Viewing().eval(), torch.randn(2, 4, 8, 8)
    tuned = copy.deepcopy(model)
    tune(tuned)
    tuned = copy.deepcopy(tuned)  # as EMA does
    for _ in range(2):
        torch.testing.assert_close(tuned(image), model(image))
        for each in (model, tuned):
            each.block.bn.running_mean.data.add_(1)
    assert list(tuned.state_dict()) == list(model.state_dict())


def test_a_hook_and_a_direct_call_see_what_they_would_untuned(trained):
    from mmcompat.stacks.common.installed import read_config

    model, seen = support.build_model(read_config(trained / "config.py")).eval(), []
    image = torch.randn(1, 3, 64, 64)
    assert all(level.is_contiguous() for level in model.extract_feat(image))
    model.backbone.conv1.register_forward_hook(lambda layer, inputs, output: seen.append(output.view(-1).clone()))
    model.backbone(image)
    torch.testing.assert_close(seen[0], torch.conv2d(image, model.backbone.conv1.weight, None, 2, 3).flatten())


def test_a_mixed_precision_config_trains_and_says_how(shapes, tmp_path):
    draft = support.tiny(shapes)
    if LINE == 2:
        draft.settings["fp16"] = dict(loss_scale=512.0)
    else:
        draft.settings["val_cfg"]["fp16"] = True
    flags = ["--work-dir", tmp_path, *(["--amp"] if LINE == 3 else [])]
    output = support.passes(support.tool("train", draft.write(tmp_path / "config.py"), *flags))
    assert f"mixed precision: {'staying in float32' if bf16_obstacle() else 'bfloat16'}" in output

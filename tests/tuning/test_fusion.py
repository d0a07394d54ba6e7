"""Inference: fused layers, and kernels that are kept between calls."""

import copy

import pytest
import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import ResNet
from torch import nn

from mmcompat import choices
from mmcompat.tuning import fusion, kept, onednn
from tests.tuning.test_regions import Sequential, assert_alike, block, picture, twins

needs_fusion = pytest.mark.skipif(not onednn.CAN_FUSE, reason="older torch has no fused convolution")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=[1, choices.NEVER], ids=["ours", "torch's"])
def either_way(request):
    choices.pin(dict.fromkeys(choices.DEFAULTS, request.param))
    yield
    choices.pin(None)


ACTIVATIONS = [
    *(dict(type=name) for name in ("ReLU", "ReLU6", "Swish", "Tanh", "GELU")),
    dict(type="ReLU", inplace=False),
    dict(type="LeakyReLU", negative_slope=0.3),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("options", [{}, dict(stride=2), dict(groups=128), dict(kernel_size=1, padding=0)], ids=str)
def test_each_activation(activation, options, either_way):
    assert_alike(twins(block(act_cfg=activation, **options)), lambda model: model(picture() * 4), 1e-5)


@pytest.mark.parametrize("between", [nn.GELU(), nn.ReLU(inplace=True), nn.LayerNorm(300)], ids=str)
def test_linear_layers(between):
    models = twins(Sequential(nn.Linear(256, 300), between, nn.Linear(300, 256)))
    assert_alike(models, lambda model: model(picture(2, 256).transpose(1, 2)), 1e-5)


@pytest.mark.parametrize("depth", [18, 50])
def test_residual_blocks_at_changing_sizes(depth, either_way):
    models = twins(ResNet(depth, base_channels=32))
    for side in (128, 33, 200):
        assert_alike(models, lambda model, side=side: model(picture(3, side)), 1e-5)


def write_through_numpy(model, image):
    values = model.conv.weight.detach().numpy()
    model(image)
    values *= -1


def swap_as_ema_does(model, image):
    other = model.conv.weight.data.flip(1)
    model.conv.weight.data.copy_(other)


def train_a_step(model, image):
    with torch.enable_grad():
        model(image).mean().backward()
    torch.optim.SGD(model.parameters(), 1).step()


WRITES = dict(
    numpy=write_through_numpy,
    ema=swap_as_ema_does,
    step=train_a_step,
    one_value=lambda model, image: model.bn.running_var.data[3:4].fill_(9),
    new_data=lambda model, image: setattr(model.bn.bias, "data", model.bn.bias + 1),
    other_view=lambda model, image: setattr(model.conv.weight, "data", model.conv.weight.transpose(0, 1)),
    new_parameter=lambda model, image: setattr(model.bn, "weight", nn.Parameter(-model.bn.weight)),
    loaded=lambda model, image: model.load_state_dict({name: 2 * each for name, each in model.state_dict().items()}),
    statistics=lambda model, image: (model.train()(image * 9), model.eval()),
    eps=lambda model, image: setattr(model.bn, "eps", 1.0),
    shared_memory=lambda model, image: model.share_memory().conv.weight.data.neg_(),
)


@pytest.mark.parametrize("name", WRITES)
def test_weights_that_change_between_calls(name):
    models = twins(block())
    for _ in range(2):
        assert_alike(models, lambda model: model(picture()), 1e-4)
        for model in models:
            WRITES[name](model, picture())
    assert_alike(models, lambda model: model(picture()), 1e-4)


def test_a_write_is_seen_by_each_norm_that_shares_the_convolution():
    models = twins(Sequential(block(), block()))
    for model in models:
        model[1].conv = model[0].conv
        model(picture())
        model[0].conv.weight.data.neg_()
    assert_alike(models, lambda model: model(picture()), 1e-4)


@needs_fusion
def test_weights_are_folded_once_and_a_copy_takes_nothing_along(monkeypatch):
    calls, folded = [], fusion.folded_weight
    monkeypatch.setattr(fusion, "folded_weight", lambda *args: calls.append(1) or folded(*args))
    _, tuned = twins(Sequential(block(), ConvModule(128, 8, 1)))
    results = [tuned(picture()) for _ in range(3)]
    assert len(calls) == 2 and torch.equal(results[0], results[2])
    assert torch.equal(copy.deepcopy(tuned)(picture()), results[0]) and len(calls) == 4


@needs_fusion
def test_what_was_made_from_former_statistics_is_let_go():
    _, tuned = twins(block())
    for _ in range(3):
        tuned.bn.running_mean = tuned.bn.running_mean + 1
        tuned(picture())
    assert len(kept._record(tuned.conv.weight).made) == 1


@pytest.mark.patch("swish")
def test_swish_is_one_op():
    _, tuned = twins(ConvModule(4, 4, 1, act_cfg=dict(type="Swish")))
    with torch.enable_grad():
        assert "Silu" in repr(tuned(picture(4, 1)).grad_fn)

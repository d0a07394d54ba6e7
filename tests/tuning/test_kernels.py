"""Each faster kernel against torch's."""

import random

import pytest
import torch
from torch import nn

from mmcompat.tuning import kernels, winograd
from mmcompat.tuning.onednn import Geometry
from mmcompat.tuning.row_pairs import convolve_row_pairs, row_kernels
from mmcompat.tuning.transposing import channels_first, channels_last
from mmcompat.tuning.winograd import Winograd
from tests.ops.oracle import assert_same_with_gradients
from tests.support import fresh


@pytest.mark.parametrize("seed", range(12))
def test_winograd_is_a_convolution(seed, monkeypatch):
    pick = random.Random(seed)
    for name in ("_TILES_AT_ONCE", "_TILES_AT_ONCE_IN_BACKWARD"):
        monkeypatch.setattr(winograd, name, pick.choice([1, 7, 500]))
    monkeypatch.setattr(winograd, "_MOST_WEIGHTS_A_POINT", 400 * (seed % 2))
    torch.manual_seed(seed)
    images, channels, outputs = pick.choice([1, 3, 70]), pick.randint(1, 20), pick.randint(1, 20)
    outputs = channels if seed % 4 == 0 else outputs
    image = torch.randn(images, channels, pick.randint(1, 19), pick.randint(1, 19))
    assert_same_with_gradients(
        lambda *tensors: Winograd.apply(*tensors).mul_(2),
        lambda *tensors: 2 * torch.conv2d(*tensors, 1, 1),
        *(image, torch.randn(outputs, channels, 3, 3) / 9, torch.randn(outputs)),
        tolerance=2e-3,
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


def test_winograd_gives_exact_zeros_where_a_convolution_does(monkeypatch):
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", 10)
    torch.manual_seed(0)
    image, weight = torch.randn(2, 4, 19, 18) * (torch.rand(2, 1, 19, 18) < 0.1), torch.randn(5, 4, 3, 3)
    image[0] = image[0].clamp(max=0)
    assert torch.equal(Winograd.apply(image, weight, None) == 0, torch.conv2d(image, weight, None, 1, 1) == 0)


@pytest.mark.parametrize(
    "channels, outputs, stride", [(200, 130, 1), (130, 300, 2), (300, 3, 1), (600, 300, 1), (260, 520, 1)]
)
def test_pointwise_convolution(channels, outputs, stride):
    layer = nn.Conv2d(channels, outputs, 1, stride)
    assert_same_with_gradients(
        lambda *tensors: kernels.convolve(*tensors, Geometry((stride, stride), (0, 0), (1, 1), 1)).relu_(),
        lambda *tensors: torch.conv2d(*tensors, stride).relu_(),
        *(torch.randn(2, channels, 40, 39), layer.weight.detach(), layer.bias.detach()),
        tolerance=1e-3,
    )


@pytest.mark.parametrize(
    "shape", [(1, 64, 33, 40), (3, 5, 70, 91), (2, 1, 200, 200), (2, 40000, 1, 1), (4, 300, 1, 60)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_change_of_layout_changes_nothing_else(shape, layout):
    source = torch.randn(shape[0] + 1, *shape[1:]).contiguous(memory_format=layout).requires_grad_()
    for change, wanted in ((channels_first, torch.contiguous_format), (channels_last, torch.channels_last)):
        changed, pull = change(source.clone()[1:]), torch.randn(shape)
        assert changed.is_contiguous(memory_format=wanted) and changed.equal(source[1:])
        assert torch.autograd.grad(changed.mul_(2), source, pull)[0][1:].equal(2 * pull)


def test_a_narrow_strided_1x1_does_not_corrupt_the_heap():
    fresh("""
        import torch
        from mmcompat.tuning import kernels, onednn
        torch.set_num_threads(1)
        for channels, padding in [(3, 0), (8, 0), (12, 0), (4, 1)] * 4:
            shapes = (2, channels, 128, 128), (16, channels, 1, 1)
            sources = [torch.randn(shape, requires_grad=True) for shape in shapes]
            ours = kernels.convolve(*sources, None, onednn.Geometry((2, 2), (padding, padding)))
            both = ours, torch.conv2d(*sources, None, 2, padding)
            torch.testing.assert_close(*(torch.autograd.grad(each.square().mean(), sources) for each in both))
    """)


def test_a_trained_group_norm_after_a_frozen_convolution():
    fresh("""
        import mmcompat, torch
        from mmcv.cnn import ConvModule
        from mmcompat.tuning import regions
        torch.set_num_threads(1)
        layer = ConvModule(3, 64, 3, norm_cfg=dict(type="GN", num_groups=1))
        layer.conv.requires_grad_(False)
        image, gradients = torch.randn(2, 3, 34, 34), []
        for _ in ("stock", "tuned"):
            gradients.append(torch.autograd.grad(layer(image).square().mean(), layer.gn.weight))
            regions.tune(layer, False)
        torch.testing.assert_close(*gradients)
    """)

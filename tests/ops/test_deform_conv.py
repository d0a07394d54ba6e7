import random

import pytest
import torch
import torchvision
from mmcv import ops
from mmcv.ops.deform_conv import DeformConv2dFunction
from mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dFunction

from mmcompat.ops.deform_conv import deform_conv2d, modulated_deform_conv2d
from tests.ops.oracle import assert_same_with_gradients
from tests.support import only_compiled


def random_case(seed, fractional=False):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    groups, deform_groups, batch = pick.choice([1, 1, 2, 3]), pick.choice([1, 1, 2]), pick.randint(1, 3)
    kernel, stride, dilation = ((pick.randint(1, 3), pick.randint(1, 3)) for _ in range(3))
    padding, size = (pick.randint(0, 3), pick.randint(0, 3)), (pick.randint(7, 13), pick.randint(7, 13))
    image = torch.randn(batch, groups * deform_groups * pick.randint(1, 4), *size)
    weight = torch.randn(groups * pick.randint(1, 3), image.shape[1] // groups, *kernel)
    out = torch.conv2d(image, weight, None, stride, padding, dilation, groups).shape[2:]
    mask = torch.rand(batch, deform_groups * kernel[0] * kernel[1], *out)
    offset = torch.randn(batch, 2 * mask.shape[1], *out) * pick.choice([0.5, 3, 20])
    if not fractional and seed % 3 == 0:
        offset = offset.round()  # exactly on pixels and borders, as in a new model
    return (image, offset, mask, weight, torch.randn(len(weight))), (stride, padding, dilation, groups, deform_groups)


@only_compiled
@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_compiled_mmcv(seed):
    (image, offset, mask, weight, bias), options = random_case(seed)
    assert_same_with_gradients(
        lambda *tensors: deform_conv2d(*tensors, *options),
        lambda *tensors: DeformConv2dFunction.apply(*tensors, *options, False, 1),
        *(image, offset, weight),
    )
    assert_same_with_gradients(
        lambda *tensors: modulated_deform_conv2d(*tensors, *options),
        lambda *tensors: ModulatedDeformConv2dFunction.apply(*tensors, *options),
        *(image, offset, mask, weight, bias),
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.patch("op-deform-conv", "op-modulated-deform-conv")
def test_agrees_with_torchvision(seed):
    tensors, options = random_case(seed, fractional=True)
    assert_same_with_gradients(
        lambda *tensors: ops.modulated_deform_conv2d(*tensors, *options),
        lambda x, offset, mask, w, bias: torchvision.ops.deform_conv2d(x, offset, w, bias, *options[:3], mask),
        *tensors,
    )


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -1e30])
def test_a_wild_offset_samples_zero(bad):
    layer = ops.DeformConv2d(4, 4, 3, padding=1)
    image = torch.randn(1, 4, 6, 6, requires_grad=True)
    offset = torch.full((1, 18, 6, 6), bad, requires_grad=True)
    output = layer(image, offset)
    output.sum().backward()
    assert not any(tensor.any() for tensor in (output, image.grad, offset.grad, layer.weight.grad))


def test_empty_batch():
    layer = ops.DeformConv2dPack(4, 6, 3, padding=1)
    output = layer(torch.zeros(0, 4, 5, 5, requires_grad=True))
    output.sum().backward()
    assert output.shape == (0, 6, 5, 5) and not layer.weight.grad.any()

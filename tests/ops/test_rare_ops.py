"""Ops that mmcv has no CPU kernel for, against slow loops over their published definitions."""

import itertools
import math

import pytest
import torch
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from torch.autograd import gradcheck

from tests.ops.oracle import assert_same_with_gradients
from tests.ops.test_nms import random_boxes
from tests.ops.test_roi_align import random_case
from tests.support import only_compiled


def grid(*sizes):
    return itertools.product(*map(range, sizes))


def bilinear(plane, y, x):
    """RoIAlign's: zero beyond one pixel outside, and the edge's value up to there."""
    height, width = plane.shape[-2:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return plane[:, 0, 0] * 0
    y, x = y.clamp(0, height - 1), x.clamp(0, width - 1)
    corners = itertools.product((int(y), int(y) + 1), (int(x), int(x) + 1))
    return sum(plane[:, i, j] * (1 - abs(y - i)) * (1 - abs(x - j)) for i, j in corners if i < height and j < width)


def slow_deform_roi_pool(features, rois, offset, bins, scale, ratio, gamma):
    output = features.new_zeros(len(rois), features.shape[1], *bins) + 0 * (features.sum() + offset.sum())
    for n, i, j in grid(len(rois), *bins):
        left, top, right, bottom = rois[n, 1:] * scale - 0.5
        bin_h, bin_w = (bottom - top) / bins[0], (right - left) / bins[1]
        top, left = (
            top + gamma * (bottom - top) * offset[n, 1, i, j],
            left + gamma * (right - left) * offset[n, 0, i, j],
        )
        down, across = (ratio or math.ceil(side) for side in (bin_h, bin_w))
        for a, b in grid(down, across):
            y, x = top + bin_h * (i + (a + 0.5) / down), left + bin_w * (j + (b + 0.5) / across)
            output[n, :, i, j] += bilinear(features[int(rois[n, 0])], y, x) / (down * across)
    return output


def slow_roi_pool(features, rois, bins, scale):
    output = features.new_zeros(len(rois), features.shape[1], *bins) + 0 * features.sum()
    for n, i, j in grid(len(rois), *bins):
        left, top, right, bottom = (rois[n, 1:] + torch.tensor([0, 0, 1, 1])) * scale
        bin_h, bin_w = (bottom - top) / bins[0], (right - left) / bins[1]
        rows = slice(max(0, math.floor(i * bin_h + top)), max(0, math.ceil((i + 1) * bin_h + top)))
        columns = slice(max(0, math.floor(j * bin_w + left)), max(0, math.ceil((j + 1) * bin_w + left)))
        window = features[int(rois[n, 0]), :, rows, columns]
        if window.numel():
            output[n, :, i, j] = window.flatten(1).max(1).values
    return output


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.patch("op-roi-pool", "op-deform-roi-pool")
def test_roi_pools(seed):
    features, rois, _, scale, ratio, _ = random_case(seed)
    features, rois, bins = features[:, :2].double(), rois[:3].double(), (2, 3)
    offset = torch.randn(len(rois), 2, *bins, dtype=torch.double)
    assert_same_with_gradients(
        lambda x, shift: ops.deform_roi_pool(x, rois, shift, bins, scale, ratio, 0.1),
        lambda x, shift: slow_deform_roi_pool(x, rois, shift, bins, scale, ratio, 0.1),
        *(features, offset),
    )
    assert_same_with_gradients(
        lambda x: ops.RoIPool(bins, scale)(x, rois), lambda x: slow_roi_pool(x, rois, bins, scale), features
    )


@pytest.mark.patch("op-carafe")
def test_carafe():
    torch.manual_seed(0)
    features, masks = torch.randn(2, 4, 3, 4, dtype=torch.double), torch.randn(2, 18, 6, 8, dtype=torch.double)
    padded, wanted = torch.nn.functional.pad(features, (1, 1, 1, 1)), features.new_zeros(2, 4, 6, 8)
    for c, y, x, a, b in grid(4, 6, 8, 3, 3):
        wanted[:, c, y, x] += padded[:, c, y // 2 + a, x // 2 + b] * masks[:, c // 2 * 9 + a * 3 + b, y, x]
    torch.testing.assert_close(ops.CARAFE(3, 2, 2)(features, masks), wanted)


@pytest.mark.patch("op-masked-conv")
def test_masked_convolution():
    layer, image, mask = ops.MaskedConv2d(2, 3, 3, padding=1), torch.randn(1, 2, 4, 5), torch.rand(1, 4, 5) > 0.5
    got = layer(image, mask)
    torch.testing.assert_close(got[0][:, mask[0]], layer(image)[0][:, mask[0]])
    assert not got[0][:, ~mask[0]].any()


@pytest.mark.patch("op-deformable-attention")
def test_deformable_attention():
    torch.manual_seed(0)
    value, where, weights = torch.randn(1, 6, 1, 2), torch.rand(1, 1, 1, 1, 2, 2) * 0.4 + 0.3, torch.rand(1, 1, 1, 1, 2)
    got = MultiScaleDeformableAttnFunction.apply(value, torch.tensor([[2, 3]]), torch.tensor([0]), where, weights, 1)
    plane = value[0, :, 0].T.reshape(2, 2, 3)
    points = zip(where.view(2, 2), weights.flatten())
    torch.testing.assert_close(got[0, 0], sum(w * bilinear(plane, y * 2 - 0.5, x * 3 - 0.5) for (x, y), w in points))


ROIS = torch.tensor([[0, 0.3, 0.6, 3.4, 2.9]], dtype=torch.double)
DIFFERENTIABLE = {
    "roi_pool": (lambda x: ops.roi_pool(x, ROIS.to(x), 2), [(1, 2, 5, 5)]),
    "deform_roi_pool": (lambda x, shift: ops.deform_roi_pool(x, ROIS.to(x), shift, 2), [(1, 2, 5, 5), (1, 2, 2, 2)]),
    "carafe": (lambda x, masks: ops.carafe(x, masks, 3, 1, 2), [(1, 2, 2, 2), (1, 9, 4, 4)]),
    "masked_conv": (
        lambda x, w: ops.masked_conv2d(x, torch.eye(3).to(x)[None], w, w[0, 0, 0, :1], 1),
        [(1, 1, 3, 3), (1, 1, 3, 3)],
    ),
    "focal_loss": (lambda x: ops.sigmoid_focal_loss(x, torch.tensor([0, 2], device=x.device)), [(2, 2)]),
    "deform_conv": (ops.modulated_deform_conv2d, [(1, 2, 3, 3), (1, 8, 2, 2), (1, 4, 2, 2), (2, 2, 2, 2)]),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(name):
    torch.manual_seed(0)
    function, shapes = DIFFERENTIABLE[name]
    assert gradcheck(function, [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes])


@only_compiled
@pytest.mark.parametrize("seed", range(1, 9))
def test_soft_nms_and_matching_agree_with_compiled_mmcv(seed):
    from mmcv import _ext

    from mmcompat.ops import nms

    boxes, scores = random_boxes(seed)
    options = dict(iou_threshold=0.3, sigma=0.5, min_score=0.05, method=seed % 3, offset=seed % 2)
    ours, theirs = torch.zeros(len(boxes), 5), torch.zeros(len(boxes), 5)
    assert torch.equal(nms.soft_nms(boxes, scores, ours, **options), _ext.softnms(boxes, scores, theirs, **options))
    torch.testing.assert_close(ours, theirs)
    dets = torch.cat([boxes, scores[:, None]], 1)
    assert nms.nms_match(dets, 0.3) == _ext.nms_match(dets, 0.3)


def test_soft_nms_decays_and_matching_groups():
    dets = torch.tensor([[0.0, 0, 2, 2, 0.5], [1, 0, 3, 2, 0.9], [9, 9, 10, 10, 0.1]])
    kept, order = ops.soft_nms(dets[:, :4].contiguous(), dets[:, 4].contiguous(), 0.3, method="linear")
    assert order.tolist() == [1, 0, 2] and kept[:, 4].tolist() == pytest.approx([0.9, 0.5 * 2 / 3, 0.1])
    assert [group.tolist() for group in ops.nms_match(dets, 0.3)] == [[1, 0], [2]]


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize(
    "name", ["DeformConv2dPack", "ModulatedDeformConv2dPack", "RoIAlign", "RoIPool", "DeformRoIPool", "CARAFEPack"]
)
def test_an_in_place_relu_may_follow(name, channels):
    rois = [torch.tensor([[0.0, 1, 1, 4, 5]])] * ("RoI" in name)
    layer = getattr(ops, name)(*([2] if rois else [8, 2] if name == "CARAFEPack" else [8, channels, 3]))
    assert_same_with_gradients(
        lambda x: layer(x, *rois).relu_(), lambda x: layer(x, *rois).relu(), torch.randn(1, 8, 6, 6)
    )

import random

import pytest
import torch
import torchvision
from mmcv import ops
from mmcv.ops.roi_align import RoIAlignFunction

from mmcompat.ops.roi_align import coarser_roi_align, sample_points
from tests.ops.oracle import assert_same_with_gradients
from tests.support import only_compiled


def random_case(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    features = torch.randn(pick.randint(1, 3), pick.choice([1, 8, 19]), pick.randint(1, 24), pick.randint(1, 24))
    count, scale = pick.choice([0, 1, 9, 9, 9]), pick.choice([1, 0.5, 0.25])
    corner = (torch.rand(count, 2) * 34 - 8) / scale
    extent = torch.rand(count, 2) * pick.choice([1, 10, 40]) / scale
    extent[2:3] = 0
    rois = torch.cat([torch.randint(len(features), (count, 1)), corner, corner + extent], 1)
    return features, rois, (pick.randint(1, 7), pick.randint(1, 7)), scale, pick.choice([0, 0, 1, 2]), seed % 4 > 0


@only_compiled
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_compiled_mmcv(seed, mode):
    features, rois, *options, aligned = random_case(seed)
    assert_same_with_gradients(
        lambda x: ops.roi_align(x, rois, *options, mode, aligned),
        lambda x: RoIAlignFunction.apply(x, rois, *options, mode, aligned),
        features,
    )


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.patch("op-roi-align")
def test_agrees_with_torchvision(seed):
    features, rois, *options, aligned = random_case(seed)
    assert_same_with_gradients(
        lambda x: ops.RoIAlign(*options, aligned=aligned)(x, rois),
        lambda x: torchvision.ops.roi_align(x, rois, *options, aligned),
        features,
    )


def test_a_roi_that_is_not_a_number_does_not_crash():
    rois = torch.tensor([[0, float("nan"), 0, float("inf"), 4]])
    assert ops.roi_align(torch.ones(1, 8, 5, 5), rois, 2).isfinite().all()


@pytest.mark.parametrize("channels", [1, 8])
def test_a_huge_roi_lists_only_the_samples_near_the_map(channels):
    features = torch.rand(1, channels, 9, 9, dtype=torch.float64)
    rois = torch.tensor([[0, -700, -900.5, 800, 600.2], [0, 2, 2, 5, 5]], dtype=torch.float64)
    wanted = torchvision.ops.roi_align(features, rois, 3, 1, 0, True)
    torch.testing.assert_close(ops.roi_align(features, rois, 3), wanted, atol=1e-12, rtol=1e-6)
    assert sample_points(torch.tensor([-1e6]), torch.tensor([2e6]), 7, 9, 0).low.numel() < 200


@pytest.mark.parametrize("seed", range(12))
def test_coarser_bins_are_the_means_of_finer_ones(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    size = pick.randint(1, 7), pick.randint(1, 7)
    options = [side * pick.randint(1, 3) for side in size], pick.choice([0.5, 1]), pick.choice([0, 2]), seed % 2 == 0
    corners = torch.rand(9, 2) * 40 - 8
    rois = torch.cat([torch.randint(2, (9, 1)), corners, corners + torch.rand(9, 2) * 30], 1)
    assert_same_with_gradients(
        lambda maps: coarser_roi_align(maps, rois, size, *options),
        lambda maps: torch.nn.functional.adaptive_avg_pool2d(torchvision.ops.roi_align(maps, rois, *options), size),
        torch.randn(2, 9, 21, 17),
        tolerance=1e-4,
    )

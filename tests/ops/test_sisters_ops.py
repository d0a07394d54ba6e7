import numpy as np
import pytest
import torch
from mmcv import ops

from mmcompat.ops import growing
from tests.ops.oracle import assert_same_with_gradients
from tests.support import only_compiled


@only_compiled
@pytest.mark.parametrize("kind", [0, 1])
def test_psa_mask_is_mmcvs(kind):
    from mmcv.ops.psa_mask import PSAMaskFunction

    ours, maps = ops.PSAMask(["collect", "distribute"][kind], (5, 3)), torch.randn(2, 15, 4, 6)
    assert_same_with_gradients(ours, lambda maps: PSAMaskFunction.apply(maps, kind, (5, 3)), maps)


@pytest.mark.patch("op-psa-mask")
def test_a_psa_window_of_one_is_the_diagonal():
    maps = torch.randn(1, 1, 2, 3)
    assert ops.PSAMask("collect", 1)(maps).view(6, 6).equal(maps.flatten().diag())


@only_compiled
@pytest.mark.parametrize("seed", range(5))
def test_growing_is_mmcvs(seed):
    torch.manual_seed(seed)
    is_text, labels = torch.rand(30, 40) < 0.8, (torch.randint(0, 500, (30, 40)) - 494).clamp(min=0).int()
    kernels = torch.stack([is_text, torch.rand(30, 40) < 0.5, labels > 0]).to(torch.uint8)
    assert growing.contour_expand(kernels, labels, 2, 6) == ops.contour_expand(kernels, labels, 2, 6)
    given = (torch.rand(30, 40), is_text, torch.randn(30, 40, 4), labels, (labels > 1).to(torch.uint8), 6, 3.0)
    for ours, theirs in zip(growing.pixel_group(*given), ops.pixel_group(*given)):
        assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.patch("op-text-kernels")
def test_kernels_grow_until_they_meet():
    labels, is_text = np.array([[1, 0, 0, 0, 2, 0]], np.int32), np.array([[1, 1, 1, 1, 1, 0]], np.uint8)
    assert ops.contour_expand(np.stack([is_text, is_text]), labels, 1, 3) == [[1, 1, 1, 2, 2, 0]]
    scores, vectors = np.ones((1, 6), np.float32), np.zeros((1, 6, 2), np.float32)
    assert ops.pixel_group(scores, is_text > 0, vectors, labels, is_text, 3, 1.0)[2] == [1, 2, 3, 0, 4, 0]

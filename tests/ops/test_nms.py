import pytest
import torch
from mmcv import ops

from tests.support import only_compiled


def random_boxes(seed):
    torch.manual_seed(seed)
    corner = torch.rand(seed * 20, 2) * 50
    boxes = torch.cat([corner, corner + torch.rand_like(corner) * 30], 1)
    return (boxes.round() if seed % 2 else boxes), torch.rand(len(boxes))


@only_compiled
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("seed", range(15))
def test_agrees_with_compiled_mmcv(seed, offset):
    from mmcv import _ext

    boxes, scores = random_boxes(seed)
    assert torch.equal(ops.nms(boxes, scores, 0.5, offset)[1], _ext.nms(boxes, scores, 0.5, offset))


@pytest.mark.patch("op-nms")
def test_offset_counts_the_last_pixel():
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.5, 0.9])
    assert ops.nms(boxes, scores, 0.4)[1].tolist() == [1, 0]
    assert ops.nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1]


@pytest.mark.parametrize("seed", range(10))
def test_classes_side_by_side_are_suppressed_as_in_one_pass(seed):
    import torchvision

    torch.manual_seed(seed)
    corners = torch.randint(30, (3000, 2)) + 50 * torch.randint(1 + 9 * seed, (3000, 1))
    boxes, scores = (
        torch.cat([corners, corners + torch.randint(-1, 22, (3000, 2))], 1).float(),
        torch.randperm(3000) / 1,
    )
    assert torch.equal(ops.nms(boxes, scores, 0.3)[1], torchvision.ops.nms(boxes, scores, 0.3))

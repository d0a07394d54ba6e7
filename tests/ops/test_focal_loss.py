import pytest
import torch
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from tests.ops.oracle import assert_same_with_gradients


@pytest.mark.patch("op-focal-loss")
def test_agrees_with_mmdets_plain_version():
    torch.manual_seed(0)
    target = torch.randint(6, (40,))
    one_hot = torch.nn.functional.one_hot(target, 6)[:, :5]
    assert_same_with_gradients(
        lambda logits: ops.sigmoid_focal_loss(logits, target, 1.5, 0.3, None, "none"),
        lambda logits: py_sigmoid_focal_loss(logits, one_hot, None, 1.5, 0.3, "none"),
        torch.randn(40, 5) * 5,
    )

import numpy as np
import pytest
import torch

from devtools.installed import LIBRARY, LINE, read_config
from mmcompat import UserError
from tests.support import only_line_2


def checkpoint_module():
    return pytest.importorskip("mmcv.runner.checkpoint" if LINE == 2 else "mmengine.runner.checkpoint")


@pytest.mark.parametrize(
    "name, file",
    [
        ("torchvision://resnet18", "resnet18-f37072fd.pth"),
        ("torchvision://resnet50", "resnet50-0676ba61.pth"),
        ("open-mmlab://detectron2/resnet50_caffe", "resnet50_msra-5891d200.pth"),
        ("open-mmlab://resnext101_32x4d", "resnext101_32x4d-a5af3160.pth"),
    ],
)
def test_named_weights_load_from_a_filled_cache(name, file, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    weights = {"conv1.weight": torch.nn.Parameter(torch.ones(2))}
    torch.save(weights, tmp_path / "hub/checkpoints" / file, _use_new_zipfile_serialization=False)
    assert checkpoint_module()._load_checkpoint(name, "cpu")["conv1.weight"].tolist() == [1, 1]


@pytest.mark.patch("numpy-in-configs", "yapf-verify")
def test_a_dumped_config_with_numpy_numbers_reads_back(tmp_path):
    config = LIBRARY.engine.config_class()(dict(mean=[np.float32(0.5), np.int64(3)]))
    (tmp_path / "dumped.py").write_text(config.pretty_text)
    assert read_config(tmp_path / "dumped.py").mean == [0.5, 3]


@only_line_2
@pytest.mark.patch("numpy-aliases")
def test_libras_sampler_runs_without_numpy_aliases():
    from mmdet.core.bbox.samplers import IoUBalancedNegSampler

    chosen = IoUBalancedNegSampler(8, 0.5).sample_via_interval(np.array([0.1, 0.2, 0.4]), {0, 1, 2}, 3)
    assert sorted(chosen) == [0, 1, 2]


def test_an_op_that_cannot_run_is_named():
    from mmcv import ops

    from mmcompat.integrations.mmcv.models import require_ops

    with pytest.raises(UserError, match="border_align needs a GPU"):
        require_ops(torch.nn.Sequential(ops.BorderAlign(2)), on_cpu=True)


@pytest.mark.patch("ops-exist")
def test_deformable_offsets_get_their_own_rate():
    from mmcv import ops

    model = torch.nn.Sequential(ops.DeformConv2dPack(2, 2, 3))
    options = dict(type="SGD", lr=1.0), dict(dcn_offset_lr_mult=0.25)
    if LINE == 2:
        from mmcv.runner import build_optimizer

        optimizer = build_optimizer(model, dict(options[0], paramwise_cfg=options[1]))
    else:
        from mmengine.optim import build_optim_wrapper

        optimizer = build_optim_wrapper(model, dict(optimizer=options[0], paramwise_cfg=options[1])).optimizer
    assert [group["lr"] for group in optimizer.param_groups] == [1, 0.25, 0.25]


@pytest.mark.patch("paste-outside")
def test_a_mask_is_pasted_for_a_box_outside_the_image():
    from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask

    pasted, _ = _do_paste_mask(torch.ones(1, 1, 4, 4), torch.tensor([[50.0, 50, 60, 60]]), 20, 20)
    assert pasted.sum() == 0


@pytest.mark.patch("detectors-from-scratch", "ops-import", "mmcv-version")
def test_detectors_from_random_weights_has_steady_activations():
    from mmdet.models.backbones import DetectoRS_ResNet

    backbone = DetectoRS_ResNet(depth=50, base_channels=16, conv_cfg=dict(type="ConvAWS"))
    backbone.init_weights()
    backbone.eval()
    assert backbone(torch.randn(1, 3, 64, 64))[-1].std() < 10

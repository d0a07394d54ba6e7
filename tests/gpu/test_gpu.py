"""Run by scripts/gpu-tests. They skip without a GPU."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import torch
from mmcv import ops

from devtools import forked, kills
from devtools.installed import LINE
from mmcompat.checkpoints.loading import load
from tests import support
from tests.ops import test_deform_conv, test_nms, test_roi_align
from tests.ops.oracle import assert_same_with_gradients
from tests.ops.test_rare_ops import DIFFERENTIABLE
from tests.support import eval_flags, passes, python, resume_flags, scores, stops, tiny, torchrun

pytestmark = pytest.mark.gpu


def agrees_with_the_cpu(function, *tensors):
    torch.backends.cudnn.allow_tf32 = False
    assert_same_with_gradients(
        lambda *given: function(*(t.cuda() for t in given)).cpu(), function, *tensors, tolerance=1e-3
    )


def mmcompat(*arguments):
    return passes(python("-m", "mmcompat", *arguments))


@pytest.mark.parametrize("seed", range(1, 6))
def test_common_ops(seed):
    (image, offset, mask, weight, bias), options = test_deform_conv.random_case(seed, fractional=True)
    agrees_with_the_cpu(lambda *given: ops.deform_conv2d(*given, *options, False, 1), image, offset, weight)
    agrees_with_the_cpu(lambda *given: ops.modulated_deform_conv2d(*given, *options), image, offset, mask, weight, bias)
    features, rois, *options, aligned = test_roi_align.random_case(seed)
    agrees_with_the_cpu(lambda x: ops.roi_align(x, rois.to(x), *options, "avg", aligned), features)
    boxes, scores = test_nms.random_boxes(seed)
    for nms in (ops.nms, ops.soft_nms):
        assert torch.equal(nms(boxes.cuda(), scores.cuda(), 0.5)[1].cpu(), nms(boxes, scores, 0.5)[1])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_rare_ops(name):
    function, shapes = DIFFERENTIABLE[name]
    tensors = [torch.randn(shape) for shape in shapes]
    if name == "masked_conv":  # mmcv's own has no gradient
        torch.testing.assert_close(
            function(*(t.cuda() for t in tensors)).cpu(), function(*tensors), rtol=1e-3, atol=1e-3
        )
    else:
        agrees_with_the_cpu(function, *tensors)


@pytest.mark.parametrize("seed", range(3))
def test_rotated_ops(seed):
    torch.manual_seed(seed)
    boxes = torch.rand(60, 5) * torch.tensor([40, 40, 20, 20, 3]) + torch.tensor([0, 0, 2, 2, -1.5])
    first, second, confidences = boxes[:30], boxes[:30] + torch.rand(30, 5), torch.rand(60)
    found = ops.box_iou_rotated(first.cuda(), boxes.cuda())
    torch.testing.assert_close(found.cpu(), ops.box_iou_rotated(first, boxes), rtol=0, atol=1e-4)
    kept = ops.nms_rotated(boxes.cuda(), confidences.cuda(), 0.3)[1]
    assert torch.equal(kept.cpu(), ops.nms_rotated(boxes, confidences, 0.3)[1])
    agrees_with_the_cpu(ops.diff_iou_rotated_2d, first[None], second[None])
    rois = torch.cat([torch.zeros(60, 1), boxes], 1)
    agrees_with_the_cpu(lambda x: ops.roi_align_rotated(x, rois.to(x), 3, 0.5, 2), torch.randn(1, 4, 20, 20))


def test_deformable_attention():
    from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction as Attention

    def attend(value, where, weights):
        sizes, starts = torch.tensor([[2, 3]], device=value.device), torch.tensor([0], device=value.device)
        return Attention.apply(value, sizes, starts, where, weights, 1)

    agrees_with_the_cpu(attend, torch.randn(1, 6, 2, 4), torch.rand(1, 3, 2, 1, 2, 2), torch.rand(1, 3, 2, 1, 2))


def test_wrapper_under_torchrun(shapes, tmp_path):
    """Two ranks share one GPU over Gloo where there is no second."""
    backend, config = "nccl" if torch.cuda.device_count() > 1 else "gloo", tiny(shapes).write(tmp_path / "c.py")
    passes(torchrun("-m", "tests.integrations.ranks.ddp", config, backend, cwd=support.ROOT))


@pytest.mark.parametrize("model", ["solov2", "detectors"])
def test_short_run_over_nccl(model, shapes, torch_home, tmp_path):
    config = support.stock(model, shapes).write(tmp_path / "c.py")
    flags = [
        "--launcher",
        "pytorch",
        "--work-dir",
        tmp_path,
        "--cfg-options",
        f"{'runner' if LINE == 2 else 'train_cfg'}.max_epochs=1",
    ]
    assert "Evaluating " in passes(
        torchrun(support.shipped("tools", "train.py"), config, *flags, ranks=1, env=dict(TORCH_HOME=torch_home))
    )


def test_amp_and_moving_between_gpu_and_cpu(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings.update(dict(fp16=dict(loss_scale="dynamic")) if LINE == 2 else {})
    flags = ["--work-dir", tmp_path, "--nproc", 1]
    assert "mixed precision" not in mmcompat(
        "train", draft.write(tmp_path / "gpu.py"), *flags, *(["--amp"] if LINE == 3 else [])
    )
    draft = tiny(shapes, epochs=2)
    draft.settings["mmcompat_cfg"] = dict(device="cpu")
    assert "compute threads" in mmcompat("train", draft.write(tmp_path / "cpu.py"), *flags, *resume_flags())
    assert load(tmp_path / "epoch_2.pth")["meta"]["epoch"] == 2
    assert scores(mmcompat("test", tmp_path / "gpu.py", tmp_path / "epoch_2.pth", *flags, *eval_flags("segm")))


def test_bfloat16(shapes, tmp_path):
    draft = tiny(shapes)
    draft.settings["mmcompat_cfg"] = dict(precision="bf16")
    output = mmcompat("train", draft.write(tmp_path / "c.py"), "--work-dir", tmp_path, "--nproc", 1)
    assert "mixed precision: bfloat16" in output and "Evaluating " in output


def test_more_ranks_than_gpus(shapes, tmp_path):
    flags = ["--nproc", torch.cuda.device_count() + 1, "--work-dir", tmp_path]
    stops(
        python("-m", "mmcompat", "train", tiny(shapes).write(tmp_path / "c.py"), *flags), "more ranks than it has GPUs"
    )


def test_two_nccl_nodes_restart_after_a_kill(shapes, tmp_path):
    """Each has a host id of its own, so NCCL lets them share a card."""
    config = kills.saving_every_epoch(tiny(shapes, epochs=30)).write(tmp_path / "c.py")
    place = ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", str(forked.free_port())]
    command = [sys.executable, "-m", "mmcompat", "train", config, *place, "--nproc", "1", "--max-restarts", "1"]
    nodes = [
        subprocess.Popen(
            [*command, "--node-rank", str(node), "--work-dir", tmp_path / "run"],
            env=dict(os.environ, NCCL_HOSTID=f"node{node}", NCCL_SOCKET_IFNAME="lo"),
        )
        for node in range(2)
    ]
    try:
        while nodes[0].poll() is None and not list(tmp_path.glob("run/epoch_*.pth")):
            time.sleep(0.05)
        survivor, victim = (psutil.Process(node.pid).children()[0] for node in nodes)
        victim.kill()
        survivor.wait(60)
        assert [node.wait(200) for node in nodes] == [0, 0] and (tmp_path / "run/epoch_30.pth").exists()
    finally:
        for node in nodes:
            if node.poll() is None:
                forked.kill_tree(node.pid)

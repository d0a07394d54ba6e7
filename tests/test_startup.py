import os
import subprocess
import sys

import pytest

from devtools.forked import free_port
from devtools.installed import LINE, shipped
from tests.support import ROOT, fresh, only_line_2, only_line_3, passes, python, tiny


def install(folder, mmcv, refused_from, compiled):
    """The files that the hook reads, ahead of the real packages on the path."""
    for name in ("mmcv", "mmdet"):
        (folder / name).mkdir()
    for name in ("mmcv/__init__.py", "mmcv/ops.py"):
        (folder / name).touch()
    (folder / "mmcv/version.py").write_text(f"__version__ = '{mmcv}'\n")
    (folder / "mmdet/version.py").write_text("__version__ = '9.0.0'\n")
    (folder / "mmdet/__init__.py").write_text(f"mmcv_maximum_version = '{refused_from}'\n")
    if compiled:
        (folder / "mmcv/_ext.so").touch()


@pytest.mark.parametrize(
    "mmcv, refused_from, compiled, disabled, loads",
    [
        ("1.7.2", "1.8.0", True, 0, False),
        ("2.1.0", "2.2.0", True, 0, False),
        ("2.2.0", "2.2.0", True, 0, True),
        ("1.7.2", "1.8.0", False, 0, True),
        ("1.7.2", "1.8.0", False, 1, False),
    ],
)
def test_loads_the_plugin_only_where_mmdet_would_fail(tmp_path, mmcv, refused_from, compiled, disabled, loads):
    install(tmp_path, mmcv, refused_from, compiled)
    code = "import sys; assert 'mmcompat' not in sys.modules; import mmdet; print('mmcompat' in sys.modules)"
    assert fresh(code, cwd=tmp_path, env=dict(MMCOMPAT_DISABLE=disabled)).strip() == str(loads)


@pytest.mark.parametrize("ops, loads", [("", False), ("raise ImportError('undefined symbol')", True), (None, True)])
def test_loads_it_for_mmcvs_ops_too(tmp_path, ops, loads):
    install(tmp_path, "1.7.2", "1.8.0", compiled=False)
    if ops is not None:
        (tmp_path / "mmcv/_ext.py").write_text(ops)
    assert fresh("import sys, mmcv.ops; print('mmcompat' in sys.modules)", cwd=tmp_path).strip() == str(loads)


@pytest.mark.patch("package-lookup")
def test_our_configs_and_mmcvs_ops_work_in_a_fresh_interpreter():
    package = "mmcv" if LINE == 2 else "mmengine"
    fresh(f"import {package}; {package}.Config.fromfile('configs/mmdet{LINE}/solov2_r50.py')", cwd=ROOT)
    fresh("from mmcv.ops import nms; import torch; nms(torch.tensor([[0., 0, 9, 9]]), torch.ones(1), 0.5)")


def test_the_confusion_matrix_tool_starts():
    passes(python(shipped("tools", "analysis_tools", "confusion_matrix.py"), "--help"))


@only_line_2
def test_browsing_a_dataset(shapes, tmp_path):
    config, script = tiny(shapes).write(tmp_path / "c.py"), shipped("tools", "misc", "browse_dataset.py")
    passes(python(script, config, "--output-dir", tmp_path / "out", "--not-show"))
    assert len(list(tmp_path.glob("out/*.jpg"))) == 8


@only_line_2
@pytest.mark.patch("local-rank")
def test_the_shell_script_that_launches_ranks(shapes, tmp_path):
    command = [
        "bash",
        shipped("tools", "dist_train.sh"),
        tiny(shapes).write(tmp_path / "c.py"),
        "2",
        "--work-dir",
        tmp_path,
    ]
    environment = dict(
        os.environ, PORT=str(free_port()), PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    )
    passes(subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
    assert (tmp_path / "epoch_1.pth").exists()


@only_line_3
def test_mmengines_runner_works_without_mmdet(tmp_path):
    code = """
        import sys; sys.modules['mmdet'] = None
        import mmcompat, torch
        from mmengine.model import BaseModel
        from mmengine.runner import Runner
        class Model(BaseModel):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def forward(self, points, mode):
                return dict(loss=self.layer(points).square().mean())
        loader = torch.utils.data.DataLoader([dict(points=torch.ones(2))] * 4, 2)
        optimizer = dict(optimizer=dict(type='SGD', lr=0.1))
        Runner(Model(), 'run', loader, train_cfg=dict(by_epoch=True, max_epochs=1), optim_wrapper=optimizer).train()
    """
    fresh(code, cwd=tmp_path)
    assert (tmp_path / "run/epoch_1.pth").exists()

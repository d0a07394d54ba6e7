"""Running real processes, and small configs for them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from devtools import forked
from devtools.installed import LIBRARY, LINE, dialect, shipped
from mmcompat.checkpoints.loading import load
from mmcompat.cli.demo import small_solov2
from mmcompat.recipes import editing, presets
from mmcompat.versions import mmcv_is_compiled

ROOT = Path(__file__).parent.parent
only_line_2 = pytest.mark.skipif(LINE != 2, reason="about mmdet 2.x")
only_line_3 = pytest.mark.skipif(LINE != 3, reason="about mmdet 3.x")
only_compiled = pytest.mark.skipif(not mmcv_is_compiled(), reason="needs compiled mmcv")
without_compiled = pytest.mark.skipif(mmcv_is_compiled(), reason="runs in the stacks without compiled ops")
# For what does not depend on the stack, and is slow.
once = pytest.mark.skipif(LINE != 2 or mmcv_is_compiled(), reason="runs in the mmdet2 stack")


def python(*arguments, env=None, cwd=None, timeout=600):
    """A fresh interpreter, with its two streams joined in `stdout`."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )


def passes(run):
    output = run.output if isinstance(run, forked.Outcome) else run.stdout
    assert run.ok if isinstance(run, forked.Outcome) else run.returncode == 0, output[-5000:]
    return output


def stops(run, *words):
    """Every rank ends by itself, with one message and no traceback."""
    output = run.output if isinstance(run, forked.Outcome) else run.stdout
    statuses = run.statuses if isinstance(run, forked.Outcome) else [run.returncode]
    assert all(status and status > 0 for status in statuses), (statuses, output[-5000:])
    assert "Traceback" not in output, output[-5000:]
    assert output.count("mmcompat: error:") == 1, output[-5000:]
    message = output[output.index("mmcompat: error:") :]
    assert all(word in message for word in words), message
    return message


def fresh(code, **options):
    return passes(python("-c", textwrap.dedent(code), **options))


def torchrun(*arguments, ranks=2, **options):
    launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", "--monitor_interval=1"]
    return python(*launcher, "--master_addr=127.0.0.1", f"--master_port={forked.free_port()}", *arguments, **options)


def tool(name, *arguments, ranks=2, environments=None, launcher="pytorch", **options):
    """mmdet's own tool on forked ranks. '{rank}' in an argument stands for the rank."""
    flags = ["--launcher", launcher] if ranks > 1 else []

    def arguments_of(rank):
        return [*(str(argument).replace("{rank}", str(rank)) for argument in arguments), *flags]

    environments = environments or forked.torchrun_environment(ranks)
    return forked.run_script(shipped("tools", f"{name}.py"), arguments_of, environments, **options)


def on_ranks(script, *arguments, ranks=2):
    return passes(forked.run_script(script, arguments, forked.torchrun_environment(ranks)))


def tiny(data, epochs=1):
    """A SOLOv2 of a few thousand parameters a layer."""
    draft = small_solov2(data, epochs)
    draft.settings["model"]["backbone"].update(stem_channels=8, base_channels=8)
    draft.settings["model"]["neck"].update(in_channels=[8, 16, 32, 64])
    draft.settings["model"]["test_cfg"].update(score_thr=0.001, filter_thr=0.001, nms_pre=20)
    dialect.set_loaders(draft.settings, batch_size=2, workers=0)
    return draft


def stock(name, data, side=96):
    """A preset or one of mmdet's configs, changed only in its data and image size."""
    draft = presets.draft_of(LIBRARY, name)
    dialect.point_at(draft.settings, data)
    editing.set_num_classes(draft.settings["model"], len(data.classes))
    editing.scale_images([dialect.dataset_of(draft.settings, split) for split in ("train", "val", "test")], 0, side)
    return draft


def build_model(config, settings=None):
    config = LIBRARY.engine.config_class()(dict(model=config["model"], mmcompat_cfg=settings or {}))
    if LINE == 2:
        from mmdet.models import build_detector

        return build_detector(config.model)
    from mmengine import init_default_scope
    from mmengine.runner import Runner

    init_default_scope("mmdet")
    return Runner.build_model(None, config.model)


def by_iterations(config, iterations, save_every):
    if LINE == 2:
        config["runner"] = dict(type="IterBasedRunner", max_iters=iterations)
        config["checkpoint_config"] = dict(interval=save_every, by_epoch=False)
        config["evaluation"]["interval"] = iterations
    else:
        config["train_cfg"] = dict(type="IterBasedTrainLoop", max_iters=iterations, val_interval=iterations)
        config["train_dataloader"]["sampler"] = dict(type="InfiniteSampler")
        config["param_scheduler"] = [dict(type="LinearLR", by_epoch=False, end=iterations)]
        config["log_processor"]["by_epoch"] = False
        config["default_hooks"]["checkpoint"].update(by_epoch=False, interval=save_every, max_keep_ckpts=-1)


def resume_flags(checkpoint=None):
    if checkpoint is None:
        return ["--auto-resume" if LINE == 2 else "--resume"]
    return ["--resume-from" if LINE == 2 else "--resume", checkpoint]


def eval_flags(*metrics):
    return ["--eval", *metrics] if LINE == 2 else []


def scores(output):
    """pycocotools' summary, as printed."""
    return re.findall(r"Average \w+ +\(A[PR]\).*= (-?[\d.]+)", output)


def same_weights(first, second):
    first, second = (load(path)["state_dict"] for path in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)

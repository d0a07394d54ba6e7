"""Show versions, device, cores and patches, and what to do about each problem.

Exits 0 unless training cannot start.
"""

from __future__ import annotations

import argparse
import platform

import mmcompat
from mmcompat.patching import without_target
from mmcompat.text import printable
from mmcompat.versions import LIBRARIES, installed, package_folder

EXAMPLE = "mmcompat doctor"
_PACKAGES = ("torch", "torchvision", "numpy", "mmcv", "mmengine", "mmdet", "pycocotools")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    from mmcompat.cli.health import problems
    from mmcompat.distributed.threads import own_cores

    found = list(problems())
    fatal = any(problem.fatal for problem in found)
    facts = {"mmcompat": mmcompat.__version__, "Python": platform.python_version()}
    facts.update({name: str(installed(name) or "not installed") for name in _PACKAGES})
    facts.update({name: f"{installed(name)}, in {package_folder(name)}" for name in LIBRARIES if installed(name)})
    facts["cores"] = f"{own_cores()} usable, after affinity and quotas"
    if not fatal:
        facts.update(_device_facts())
    _section("Installation", facts)
    if not fatal:
        _section("Where mmcompat's way beats torch's on this processor", _choices())
        _section("Patches", _patches())
    for problem in found:
        print(printable(f"{'Error' if problem.fatal else 'Warning'}: {problem.what}\n  Fix: {problem.fix}"))
    print("Training cannot start." if fatal else "Ready to train.")
    return int(fatal)


def _device_facts() -> dict[str, str]:
    import torch

    from mmcompat.integrations.mmcv.ops import has_compiled_ops

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "device": f"{', '.join(gpus)}, over NCCL" if gpus else "CPU, over Gloo",
        "ops": "compiled on GPUs, plain torch on the CPU" if has_compiled_ops() else "plain torch",
    }


def _choices() -> dict[str, str]:
    from mmcompat.choices import NEVER
    from mmcompat.distributed.threads import allot
    from mmcompat.tuning.timing import of_this_machine

    allot()
    return {
        kind: "nowhere" if size == NEVER else f"from {size:,} {'tiles of 4x4' if '3x3' in kind else 'multiply-adds'}"
        for kind, size in of_this_machine().items()
    }


def _patches() -> dict[str, str]:
    """Those for what is installed, each with the targets that this copy of it lacks."""
    absent, rows = without_target(), {}
    needed = [each for each in mmcompat.patches() if each.needed and package_folder(each.module.partition(".")[0])]
    for name in dict.fromkeys(patch.name for patch in needed):
        declared = [patch for patch in needed if patch.name == name]
        states = {"target absent" if patch in absent else patch.state for patch in declared}
        state = next(state for state in ("applied", "waiting", "target absent") if state in states)
        lacking = ", ".join(patch.target for patch in declared if patch in absent)
        rows[name] = f"[{state}] {declared[0].reason}{f' Absent: {lacking}' if lacking else ''}"
    return rows


def _section(title: str, rows: dict[str, str]) -> None:
    width = max(map(len, rows), default=0)
    print(title, *(f"  {name:{width}}  {text}" for name, text in rows.items()), "", sep="\n")

"""Runs mmdet's train.py on each config in turn, in this one process: `two_runs.py CONFIG...`."""

import runpy
import signal
import sys

from devtools.installed import dialect, shipped
from mmcompat.training.run import current_run


def module_state():
    """Every container that mmcompat keeps in a module."""
    modules = {name: vars(module) for name, module in sys.modules.items() if name.startswith("mmcompat")}
    kept = ((module, name, value) for module, names in modules.items() for name, value in names.items())
    return {
        (module, name): len(value)
        for module, name, value in kept
        if isinstance(value, (list, dict, set)) and name[:2] != "__"
    }


for config in sys.argv[1:]:
    before = module_state()
    print(f"BEGIN {config}", flush=True)
    sys.argv = [str(shipped("tools", "train.py")), config, "--work-dir", f"{config}.run", *dialect.seed_flags(0)]
    runpy.run_path(sys.argv[0], run_name="__main__")
    grown = [place for place, size in module_state().items() if size > before.get(place, size)]
    assert [module for module, _ in grown if not module.startswith("mmcompat.patching")] == [], grown
    assert current_run() is None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

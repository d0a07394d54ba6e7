"""Running one config."""

from __future__ import annotations

import re
import threading
from pathlib import Path

from devtools import forked
from devtools.zoo import families, shrinking
from mmcompat.recipes.plan import Data
from mmcompat.stacks import adapter
from mmcompat.stacks.common.installed import Draft, shipped

WORKS = "works"
_reading_configs = threading.Lock()  # upstream's reader changes sys.path


def run(name: str, data: Data, folder: Path, stock: bool = False) -> str:
    """WORKS, 'needs PACKAGE', or the cause. The output is left in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with _reading_configs:
        draft = Draft(name)
        missing = families.missing_packages(draft.settings)
        if missing:
            return f"needs {', '.join(missing)}"
        try:
            shrinking.shrink(draft.settings, data)
        except shrinking.NoData as error:
            return f"not run: {error}"
        config = draft.write(folder / "config.py", with_plugin=not stock)
    arguments = [shipped("tools", "train.py"), config, "--work-dir", folder / "run", "--launcher", "pytorch"]
    arguments += adapter("recipe").seed_flags(0)
    outcome = forked.run_script(Path(__file__).with_name("rank.py"), arguments, forked.torchrun_environment(2), grace=2)
    (folder / "output.txt").write_text(outcome.output)
    if not outcome.ok:
        causes = re.findall(r"^(?:mmcompat: error|\w*(?:Error|Exception)): .*|^\w+Error$", outcome.output, re.MULTILINE)
        return f"fails: {causes[0][:140] if causes else 'no rank said why'}"
    has_stepped_twice = re.search(r"\[ *2/\d+\].*loss", outcome.output)
    has_evaluated = re.search(r"(Epoch|Iter)\(val\)|Evaluating|mAP", outcome.output.rpartition("loss: ")[2])
    return WORKS if has_stepped_twice and has_evaluated else "fails: it ended without two steps and an evaluation"

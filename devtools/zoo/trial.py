"""Running one config."""

from __future__ import annotations

import json
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from devtools import forked
from devtools.installed import LIBRARY, dialect, draft_over
from devtools.zoo import families, shrinking
from mmcompat.interfaces import Data, Library
from mmcompat.recipes import editing
from mmcompat.recipes.drafts import ConfigDraft

WORKS, TIES = "works", "ties"
LARGEST_LOSS = 1e6
_ROUNDING = "rounding its weights moves them by {losses:.0e}, {outputs:.0e} and {gradient:.0e}"
_reading_configs = threading.Lock()  # upstream's reader changes sys.path


def run(
    name: str,
    data: Data,
    folder: Path,
    stock: bool = False,
    trains: bool = True,
    is_large: bool = False,
    library: Library = LIBRARY,
) -> str:
    """WORKS with its figures, 'needs PACKAGE', or the cause. The output is left in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with _reading_configs:
        try:
            draft = ConfigDraft(library, name)
            if missing := families.missing_packages(draft.settings):
                return f"needs {', '.join(missing)}"
            # These would train BatchNorm on maps of one pixel, where rounding decides the gradient.
            is_large = is_large or bool(
                re.search("Hourglass|RetinaSepBNHead|SASAssigner|ATSSObb", repr(draft.settings["model"]))
            )
            shrinking.shrink(draft.settings, data, shrinking.LARGE_SIDE if is_large else shrinking.SIDE, library.name)
        except shrinking.NoData as error:
            return f"not run: {error}"
        except Exception as error:
            return f"not run: the script cannot make it small ({type(error).__name__}: {str(error)[:150]})"
        evaluates = bool(dialect.dataset_of(draft.settings, "val"))
        draft.settings["load_from"] = None if stock else str(folder / "weights.pth")
        config = draft.write(folder / "config.py", with_plugin=not stock)
    try:
        result = WORKS if stock else _compare(config, folder)
        if not (stock or is_large) and "input image is smaller than kernel" in (folder / "output.txt").read_text():
            return run(name, data, folder, stock, trains, True, library)  # stock's deformable convolution needs it
        return (
            trains and result.startswith((WORKS, TIES)) and _training_fault(library, config, folder, evaluates)
        ) or result
    finally:
        (folder / "weights.pth").unlink(missing_ok=True)


def check(name: str, data: Data, folder: Path) -> str:
    """`mmcompat check` on the config at its own size. On clean data, any warning is a false alarm."""
    folder.mkdir(parents=True, exist_ok=True)
    with _reading_configs:
        draft = draft_over(name)
        if missing := families.missing_packages(draft.settings):
            return f"needs {', '.join(missing)}"
        try:
            shrinking.point_at(draft.settings, data)
        except shrinking.NoData as error:
            return f"not run: {error}"
        for node in editing.dicts_in(draft.settings):  # what the user has to bring
            if any("://" not in each.get("checkpoint", "://") for each in editing.dicts_in(node.get("init_cfg"))):
                node["init_cfg"] = None
            if isinstance(node.get("hooks"), list):
                node["hooks"] = [hook for hook in node["hooks"] if "Tensorboard" not in hook["type"]]
        config = draft.write(folder / "config.py", with_plugin=True)
    started = time.monotonic()
    outcome = forked.run_command(["check", config], timeout=1200)
    (folder / "output.txt").write_text(outcome.output)
    findings = re.findall(r"^(?:warning|error) (\[\S+\]).*\n +(.*)", outcome.output, re.MULTILINE)
    findings = [each for each in findings if "the warm-up ends" not in each[1]]  # which is true of so few images
    if outcome.ok and not findings:
        return f"{WORKS}: {time.monotonic() - started:.0f} s"
    return "fails: " + "; ".join(" ".join(each)[:300] for each in findings) if findings else _cause(outcome)


def init(export: Path, preset: str) -> str:
    """With the codes of its warnings, which may be true of real data."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = forked.run_command(["init", export, "--model", preset, "-o", Path(folder, "config.py")], timeout=1200)
    codes = " ".join(re.findall(r"^(?:warning|error) (\[\S+\])", outcome.output, re.MULTILINE))
    return f"{WORKS} {codes}" if outcome.ok else f"fails: {codes}" if codes else _cause(outcome)


def _compare(config: Path, folder: Path) -> str:
    outcome = forked.run_script(Path(__file__).with_name("agreement.py"), [config, folder], [{}], timeout=1200)
    (folder / "output.txt").write_text(outcome.output)
    if not outcome.ok:
        return _cause(outcome)
    return verdict(json.loads((folder / "agreement.json").read_text()))


def verdict(found: dict[str, Any]) -> str:
    figures = "losses {losses:.0e}, outputs {outputs:.0e}, gradient {gradient:.0e} from {against}".format(**found)
    if found["agrees"]:
        return f"{WORKS}: {figures}"
    if found["rounding"] is None:
        return f"fails: its loss is {found['loss']:.0e}"
    if max(found["losses"], found["gradient"], found["outputs"] - 3 * found["rounding"]["outputs"]) < 1e-4:
        apart = "losses {losses:.0e}, outputs {outputs:.0e}, and {rounding[outputs]:.0e} from itself"
        return f"{TIES}: {apart.format(**found)}"
    if all(found[name] < max(1e-4, 3 * figure) < 0.2 for name, figure in found["rounding"].items()):
        return f"{TIES}: {figures}; {_ROUNDING.format(**found['rounding'])}"
    return f"fails: it differs by {figures}; {_ROUNDING.format(**found['rounding'])}"


def _training_fault(library: Library, config: Path, folder: Path, evaluates: bool) -> str | None:
    arguments = [library.shipped("tools", "train.py"), config, "--work-dir", folder / "run", "--launcher", "pytorch"]
    arguments += dialect.seed_flags(0)
    outcome = forked.run_script(Path(__file__).with_name("rank.py"), arguments, forked.torchrun_environment(2), grace=2)
    (folder / "output.txt").write_text(outcome.output)
    if not outcome.ok:
        return _cause(outcome)
    has_stepped_twice = re.search(r"\[ *2/\d+\].*loss", outcome.output)
    has_evaluated = not evaluates or re.search(
        r"(Epoch|Iter)\(val\)|Evaluating|mAP", outcome.output.rpartition(" loss: ")[2]
    )
    if not (has_stepped_twice and has_evaluated):
        return "fails: it ended without two steps and an evaluation"
    if warnings := re.findall(r"^warning (\[(?!schedule)\S+\].*\n(?! +optimizer:).*)", outcome.output, re.MULTILINE):
        print(f"{folder.name}: {warnings}")  # the data is clean
    loss = max(map(float, re.findall(r" loss: (-?[\d.]+)", outcome.output)))
    return None if loss < LARGEST_LOSS else f"fails: its loss reaches {loss:.0e}"


def _cause(outcome: forked.Outcome) -> str:
    causes = re.findall(
        r"^(?:mmcompat: error|(?:\[rank\d\]: )?[\w.]*(?:[Ee]rror|Exception)): .*|^\w+Error$",
        outcome.output,
        re.MULTILINE,
    )
    causes.sort(key=lambda cause: "Another rank" in cause)
    return f"fails: {causes[0][:140] if causes else 'no rank said why'}"

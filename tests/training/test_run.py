from pathlib import Path

from tests.datasets import Case
from tests.support import on_ranks, same_weights, tiny
from tests.validation.test_checks import cut


def test_two_runs_in_one_process_share_no_state(tmp_path):
    """The first skips an image that the second trains on, under other settings."""
    case, script = Case(tmp_path), Path(__file__).with_name("two_runs.py")
    second, alone = (tiny(case.data).write(tmp_path / name) for name in ("second.py", "alone.py"))
    on_ranks(script, alone, ranks=1)
    draft = tiny(case.data)
    draft.settings["mmcompat_cfg"] = dict(on_bad_sample="skip", precision="bf16")
    draft.settings["custom_imports"] = dict(imports=["tests.training.faults"])
    draft.settings["custom_hooks"] = [dict(type="Fault", what="mend the image", iteration=1, rank=0)]
    (tmp_path / "whole.jpg").write_bytes((tmp_path / "train/2.jpg").read_bytes())
    cut(case)
    first, later = on_ranks(script, draft.write(tmp_path / "first.py"), second, ranks=1).split("BEGIN")[1:]
    assert "skipped the bad sample" in first and "skipped the bad sample" not in later
    assert "compute threads" in first and "compute threads" in later
    assert same_weights(f"{second}.run/epoch_1.pth", f"{alone}.run/epoch_1.pth")

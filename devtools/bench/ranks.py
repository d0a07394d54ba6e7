"""What a rank holds and asks of the disk as ranks grow. As a script, one rank: `ranks.py FOLDER TOOL ARGUMENTS`."""

from __future__ import annotations

import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any, Iterator

import psutil

from devtools import forked, kills
from devtools.installed import LINE, dialect, shipped
from mmcompat.recipes.shapes import draw_dataset


def measure(folder: Path) -> Iterator[str]:
    data = draw_dataset(folder / "data", 512, 32, side=64)
    draft = kills.small_job(data, 1)
    draft.settings["mmcompat_cfg"]["peer_timeout"] = 600
    dataset = dialect.dataset_of(draft.settings, "train")
    dataset["pipeline"][1]["with_seg"] = True
    dataset.update(dict(seg_prefix=data.train.maps) if LINE == 2 else {})
    dataset.get("data_prefix", {})["seg"] = data.train.maps
    config = draft.write(folder / "config.py")
    for ranks in (2, 8, 16):
        work_dir = folder / str(ranks)
        environments = [dict(each, XDG_CACHE_HOME=str(work_dir)) for each in forked.torchrun_environment(ranks)]
        arguments = [folder, shipped("tools", "train.py"), config, "--work-dir", work_dir, "--launcher", "pytorch"]
        outcome = forked.run_script(__file__, arguments, environments, timeout=1800)
        assert outcome.ok, outcome.output[-3000:]
        first, *others = (json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks))
        figures = [f"{name} {first[name]:,} and {max(each[name] for each in others):,}" for name in first]
        yield f"{ranks} ranks, on rank 0 and at most on another: {'; '.join(figures)}"


def _be_rank(folder: Path) -> None:
    calls, stat = [0], os.stat

    def count(path: Any) -> None:
        calls[0] += str(path).startswith(str(folder / "data"))

    def counted_stat(path: Any, **options: Any) -> Any:
        count(path)
        return stat(path, **options)

    vars(os)["stat"] = counted_stat
    sys.addaudithook(lambda event, arguments: count(arguments[0]) if event in ("open", "os.listdir") else None)
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sockets = [each for each in psutil.Process().net_connections() if each.status != "LISTEN"]
    of_store = sum(each.laddr.port == int(os.environ["MASTER_PORT"]) for each in sockets)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    figures = {
        "peak MiB": peak,
        "sockets besides the store's": len(sockets) - of_store,
        "calls on the data's files": calls[0],
    }
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    _be_rank(Path(sys.argv[1]))

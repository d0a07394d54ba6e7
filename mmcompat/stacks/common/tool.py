"""One rank: `python -m mmcompat.stacks.common.tool train|test ARGS` runs mmdet's own tool with mmcompat on."""

from __future__ import annotations

import runpy
import sys

from mmcompat.stacks.common.installed import shipped
from mmcompat.stacks.common.mistakes import config_mistakes


def main() -> None:
    path = str(shipped("tools", f"{sys.argv.pop(1)}.py"))
    with config_mistakes():
        runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    main()

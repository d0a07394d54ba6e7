import re
import shlex

import pytest
import safetensors.torch
import torchvision

from devtools import reference
from mmcompat import cli
from tests.cli.test_init import LAYOUTS, export
from tests.support import ROOT, passes, python, scores, without_compiled

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def commands_in(page):
    lines = re.findall(r"^mmcompat \w.*", page.read_text("utf-8").replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_generated_tables_are_current():
    assert all(path.read_text("utf-8") == text for path, text in reference.current_pages().items()), reference.__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
    for command in commands_in(page):
        cli.parse(command)


@without_compiled
def test_the_first_run_as_the_manual_gives_it(shapes, tmp_path):
    """For one epoch, and with random weights in the hub's cache."""
    export(tmp_path / "my_export", shapes, LAYOUTS["roboflow"])
    model = tmp_path / "hub/models--timm--resnet18.tv_in1k"
    (model / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text("0" * 40)
    safetensors.torch.save_file(
        torchvision.models.resnet18().state_dict(), model / "snapshots" / ("0" * 40) / "model.safetensors"
    )
    shorter, output = dict(init=["--epochs", 1], rehearse=["--steps", 1]), ""
    for command in commands_in(ROOT / "docs/first-run.md"):
        environment = dict(HF_HUB_CACHE=tmp_path / "hub", HF_HUB_OFFLINE=1)
        output += passes(
            python("-m", "mmcompat", *command, *shorter.get(command[0], []), cwd=tmp_path, env=environment)
        )
    assert scores(output) or "empty" in output
    assert len(list(tmp_path.rglob("pictures/*.jpg"))) == len(list(tmp_path.glob("predicted/*.jpg"))) == 3

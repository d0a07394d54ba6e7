import os

import pytest
import torch

from mmcompat.checkpoints.latest import SaveLocations, search


def save(path, epoch, marked=True, optimizer=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    meta = dict(epoch=epoch, iter=2 * epoch, **(dict(mmcompat=dict(format=1, saved_at=epoch)) if marked else {}))
    torch.save(dict(meta=meta, state_dict={}, **(dict(optimizer={}) if optimizer else {})), path)
    return str(path)


def found(folder, **places):
    candidate, damaged = search(SaveLocations(str(folder), **places))
    assert not damaged
    return candidate and candidate.path


def test_other_weights_in_the_work_dir_are_passed_over(tmp_path):
    for name in ("pretrained.pth", "epoch_9-3f2a1c.pth", "best_epoch_9.pth", "model_9.pth"):
        save(tmp_path / name, 9)
    save(tmp_path / "epoch_12.pth", 12, marked=False, optimizer=False)  # published
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pth")
    given = save(tmp_path / "epoch_11.pth", 11)
    assert found(tmp_path, load_from=given) is None
    assert save(tmp_path / "epoch_1.pth", 1) == found(tmp_path, load_from=given)


@pytest.mark.parametrize("template", ["epoch_{}.pt", "run[1]/e{:03d}.ckpt"])
def test_the_configs_own_names(template, tmp_path):
    names = [save(tmp_path / template.format(epoch), epoch) for epoch in (9, 10)]
    assert found(tmp_path, filename_tmpl=template) == names[1]


@pytest.mark.parametrize("pointer", ["last_checkpoint", "latest.pth"])
def test_the_pointer_is_followed_whatever_the_name_and_the_folder(pointer, tmp_path):
    save(tmp_path / "run/epoch_1.pth", 1)
    last = save(tmp_path / "former out_dir/run/two.pt", 2)
    os.symlink(last, tmp_path / "run" / pointer) if "." in pointer else (tmp_path / "run" / pointer).write_text(last)
    assert found(tmp_path / "run", out_dir=str(tmp_path / "new")) == last


def test_a_pointer_into_an_object_store(tmp_path):
    (tmp_path / "last_checkpoint").write_text("s3://bucket/run/epoch_2.pth")
    assert found(tmp_path) == "s3://bucket/run/epoch_2.pth"

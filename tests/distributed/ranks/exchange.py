"""Messages, routes and averaging on five ranks, as two nodes of three and two."""

import collections
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mmcompat import UserError
from mmcompat.distributed import averaging, folders, group, meeting, messages, routes

os.environ["GROUP_RANK"] = str(int(os.environ["RANK"]) // 3)
meeting.start("gloo")
rank, size = group.rank(), group.world_size()

assert group.from_every_rank(rank) == list(range(size)) and group.distinct([rank % 2, 7]) == [0, 7, 1]
assert group.ranks_sharing(rank % 2) == list(range(rank % 2, size, 2))
assert group.from_rank(3, torch.arange(rank).bfloat16()).tolist() == [0, 1, 2]
Own = collections.namedtuple("Own", "value", module="collections")
collections.Own = Own
results = group.gather_results([Own(np.full(2, rank))] * (2 if rank == 0 else 1), 6)
assert results is None if rank else [each.value[0] for each in results] == [0, 1, 2, 3, 4, 0]
with pytest.raises(UserError, match="Own"):
    messages.decode(pickle.dumps(Own(1)))

shapes = {"wide": torch.Size((512, 64, 3, 3)), "bias": torch.Size((512,)), "small": torch.Size((96, 80))}
gradients = [
    {name: torch.randn(shape, generator=torch.manual_seed(r)) for name, shape in shapes.items()} for r in range(size)
]
mean = {name: sum(each[name] for each in gradients) / size for name in shapes}
assert routes.best_route() is not routes._in_one_ring


def averaged(averager, order=list(shapes)):  # noqa: B006
    own = {name: gradients[rank][name].clone() for name in order}
    for name in order:
        averager.add(name, own[name])
    averager.finish()
    return own


for way, kind in averaging.WAYS.items():
    averager = kind(shapes, routes.best_route(), size)
    steps = [averaged(averager) for _ in range(3)]
    assert len(group.ranks_sharing([each.sum().item() for each in steps[-1].values()])) == size, way
    saved = {key: {name: each.clone() for name, each in part.items()} for key, part in averager.feedback().items()}
    # What was sent, with what is still owed, is the whole gradient.
    owed = saved["errors"]["wide"].view(shapes["wide"]) * (size if way == "bf16" else 1) if saved else 0
    total = sum(step["wide"] for step in steps) + owed
    torch.testing.assert_close(total, 3 * mean["wide"], rtol=0, atol=0.05 if way == "bf16" else 1e-4)
    resumed = kind(shapes, routes.best_route(), size)
    resumed.restore(saved)
    first, second = averaged(averager), averaged(resumed, list(shapes)[::-1])
    assert all(torch.equal(first[name], second[name]) for name in shapes), way

folder = Path(sys.argv[1], os.environ["GROUP_RANK"])
folder.mkdir(exist_ok=True)
(folder / f"{rank}.png").write_text(str(rank))
with open(folder / "list.txt", "a") as file:
    file.write(str(rank))
group.barrier()
folders.move_to_first_rank(str(folder), appended=["list.txt"])
if rank == 0:
    assert [(folder / f"{each}.png").read_text() for each in range(size)] == list("01234")
    assert sorted((folder / "list.txt").read_text()) == list("01234") and len(os.listdir(folder)) == 6

store = torch.distributed.distributed_c10d._get_default_store()
meeting.require_a_gpu_each(torch.distributed.PrefixStore("enough", store), size, 5)
with pytest.raises(UserError, match="--nproc 4"):
    meeting.require_a_gpu_each(torch.distributed.PrefixStore("too few", store), size, 4)
group.barrier()

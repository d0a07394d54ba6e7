"""Run on two ranks: the wrapper against one process, on mmdet's own model and batches."""

import copy
import os
import sys

import torch

import mmcompat
from devtools.installed import LINE, read_config
from mmcompat.distributed import group

config = read_config(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
if torch.cuda.device_count() == 1:
    os.environ["LOCAL_RANK"] = "0"
torch.backends.cudnn.allow_tf32 = False
if LINE == 2:
    from mmcv.parallel import MMDataParallel
    from mmcv.runner import init_dist
    from mmdet.datasets import build_dataloader, build_dataset
    from mmdet.models import build_detector

    init_dist("pytorch", backend=sys.argv[2])
    model = build_detector(config.model)
    loader = build_dataloader(build_dataset(config.data.train), 2, 0, seed=group.rank())
    assert len(set(group.from_every_rank(loader.sampler.seed))) == 1
else:
    from mmdet.registry import MODELS
    from mmdet.utils import register_all_modules
    from mmengine.dist import init_dist
    from mmengine.runner import Runner

    register_all_modules()
    init_dist("pytorch", backend=sys.argv[2])
    model = MODELS.build(config.model)
    loader = Runner.build_dataloader(config.train_dataloader, seed=0)


def loss_of(wrapper, batch):
    if LINE == 2:
        return wrapper.train_step(data=batch, optimizer=None)["loss"]
    inner = getattr(wrapper, "module", wrapper)
    return inner.parse_losses(wrapper(**inner.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))[0]


def gradient(module):
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()]).cpu()


def equal_on_all_ranks(tensor):
    return torch.equal(*group.from_every_rank(tensor))


model.to(device)
parallel = mmcompat.MMDistributedDataParallel(
    model, device_ids=[torch.cuda.current_device() if device == "cuda" else 0]
)
alone = (
    MMDataParallel(copy.deepcopy(model), [0] if device == "cpu" else parallel.device_ids)
    if LINE == 2
    else copy.deepcopy(model)
)
first, second = loader

with parallel.no_sync():
    loss_of(parallel, first).backward()
assert not equal_on_all_ranks(gradient(model))
loss_of(parallel, second).backward()
every_rank = [None, None]
torch.distributed.all_gather_object(every_rank, [first, second])
for batches in every_rank:
    for batch in batches:
        (loss_of(alone, batch) / 2).backward()
torch.testing.assert_close(gradient(model), gradient(alone), rtol=1e-3, atol=1e-4)
assert parallel.require_forward_param_sync

optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in loader:
    optimizer.step()
    optimizer.zero_grad()
    loss_of(parallel, batch).backward()
assert equal_on_all_ranks(torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu())

if LINE == 2:
    with torch.no_grad():
        assert parallel.val_step(first, None)["loss"].isfinite()
        assert "loss_cls" in parallel(**first)

# Unequal parts, with a result that is None.
gathered = group.gather_results([[0, None, 4], [1, 3]][group.rank()], 5)
assert gathered == [[0, 1, None, 3, 4], None][group.rank()]

"""Run on two ranks: SyncBN on unequal parts against BatchNorm on the joined batch."""

import torch
from mmcv.cnn import build_norm_layer

import mmcv.ops  # noqa: F401  # isort: skip - registers MMSyncBN
from mmcompat.distributed import group, meeting
from mmcompat.distributed.sync_bn import convert_for_cpu

meeting.start("gloo")
for kind in ("SyncBN", "MMSyncBN"):
    for split in (1, 0):
        torch.manual_seed(0)
        ours, plain = build_norm_layer(dict(type=kind), 3)[1], torch.nn.BatchNorm2d(3)
        torch.nn.init.normal_(plain.weight)
        ours.load_state_dict(plain.state_dict())
        convert_for_cpu(ours)
        joined, pull = (torch.randn(4, 3, 5, 6) * 2 + 30).requires_grad_(), torch.randn(4, 3, 5, 6)
        own = slice(split) if group.rank() == 0 else slice(split, None)
        part = joined.detach()[own].requires_grad_()
        got, wanted = ours(part), plain(joined)
        got.backward(pull[own])
        wanted.backward(pull)
        pairs = [(got, wanted[own]), (part.grad, joined.grad[own]), (ours.state_dict(), plain.state_dict())]
        for name in ("weight", "bias"):
            pairs.append((sum(group.from_every_rank(getattr(ours, name).grad)), getattr(plain, name).grad))
        for first, second in pairs:
            torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-4)

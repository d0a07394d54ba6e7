"""DDP on two ranks that use different layers, some of which only a backward of the user's own reaches."""

import copy

import torch
from torch import nn

from mmcompat.distributed import graphs, group, meeting
from mmcompat.distributed.gradients import reaching_all


class Repeated(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, layer):
        ctx.input, ctx.layer = input.detach().requires_grad_(), layer
        return layer(input)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.layer(ctx.input).backward(gradient)
        return ctx.input.grad, None


class Model(nn.ModuleDict):
    def forward(self, input, uses_head, repeats):
        maps = self["stem"](input)
        maps = Repeated.apply(maps, self["hidden_head"]) if repeats else self["hidden_head"](maps)
        return (self["head"](maps) if uses_head else maps).square().sum()


meeting.start("gloo")
torch.manual_seed(0)
for repeats in (True, False):
    model = Model({name: nn.Linear(3, 3) for name in ("stem", "hidden_head", "head", "never")})
    alone, parallel, seen = copy.deepcopy(model), nn.parallel.DistributedDataParallel(model), set()
    for uses in ([False, False], [True, False], [False, True], [False, False]):
        inputs = torch.randn(2, 4, 3)
        for parameter in (*model.parameters(), *alone.parameters()):
            parameter.grad = None
        loss = parallel(inputs[group.rank()], uses[group.rank()], repeats)
        reaching_all(loss, graphs.nodes_of(loss), model, seen).backward()
        (sum(alone(*each, repeats) for each in zip(inputs, uses)) / 2).backward()
        for ours, theirs in zip(model.parameters(), alone.parameters()):
            assert ours.grad is None if theirs.grad is None else torch.allclose(ours.grad, theirs.grad, atol=1e-5)
group.barrier()

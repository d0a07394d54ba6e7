"""Taking over DDP's exchange of gradients on the CPU, through its communication hook."""

from __future__ import annotations

import logging
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mmcompat.distributed import averaging, group, routes
from mmcompat.errors import UserError
from mmcompat.interfaces import RunnerView
from mmcompat.log import say
from mmcompat.training.hooks.base import Hook
from mmcompat.versions import satisfied


class Exchange(Hook):
    averager: averaging.Exact | None = None
    seconds_waited = 0.0  # after backward, in the last step
    _is_decided = False

    def step_starts(self, runner: RunnerView) -> None:
        """As late as this, so that a hook of the user's own comes first."""
        if self._is_decided or group.world_size() == 1:
            return
        self._is_decided, wrapper, way = True, runner.model, self.run.settings.gradients
        if way == "bf16" and not satisfied("torch>=2.1"):
            raise UserError("gradients='bf16' needs torch 2.1 or later, whose Gloo can add such numbers.")
        trained = _exchanged_by(wrapper) if self.run.engine.on_cpu() else {}
        if trained and _register(wrapper, self):
            self._names = {id(parameter): name for name, parameter in trained.items()}
            self._buckets: list[tuple[Any, torch.Tensor]] = []
            shapes = {name: parameter.shape for name, parameter in trained.items()}
            self.averager = averaging.WAYS[way](shapes, routes.best_route(), group.world_size())
            self.averager.restore(self.run.position.feedback)
            self.run.position.feedback = {}
        elif way != "exact":
            say(f"gradients={way!r} is not used: it is for a float32 model in plain DDP on the CPU", logging.WARNING)

    def take(self, bucket: Any) -> Any:
        assert self.averager is not None
        for parameter, gradient in zip(bucket.parameters(), bucket.gradients()):
            self.averager.add(self._names[id(parameter)], gradient)
        future: Any = torch.futures.Future()
        self._buckets.append((future, bucket.buffer()))
        if bucket.is_last():  # so backward has nothing left to do
            started, buckets, self._buckets = time.perf_counter(), self._buckets, []
            self.averager.finish()
            self.seconds_waited = time.perf_counter() - started
            for each, buffer in buckets:
                each.set_result(buffer)
        return future


def _exchanged_by(wrapper: Any) -> dict[str, torch.nn.Parameter]:
    """Nothing where the wrapper or the model is of a kind that is left to DDP."""
    if not isinstance(wrapper, DistributedDataParallel) or wrapper.process_group is not dist.group.WORLD:
        return {}
    trained = {
        name: parameter
        for name, parameter in wrapper.module.named_parameters()
        if parameter.requires_grad and name not in wrapper.parameters_to_ignore
    }
    is_plain = all(each.dtype == torch.float32 and each.is_contiguous() for each in trained.values())
    has_sparse = any(getattr(part, "sparse", False) is True for part in wrapper.modules())
    # One that was frozen or thawed since the wrapper was made is not what the wrapper sends.
    is_as_wrapped = len(trained) == wrapper._get_ddp_logging_data().get("num_parameter_tensors")
    return trained if is_plain and is_as_wrapped and not has_sparse and not wrapper.static_graph else {}


def _register(wrapper: Any, exchange: Exchange) -> bool:
    def hook(state: Exchange, bucket: Any) -> Any:
        return state.take(bucket)

    hook.__annotations__.clear()  # DDP compares them with its classes, and ours are strings
    try:
        wrapper.register_comm_hook(exchange, hook)
    except RuntimeError:  # it has one
        return False
    return True

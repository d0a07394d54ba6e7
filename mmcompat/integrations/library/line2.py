"""Wrappers for what each library of mmcv 1.x has a copy of."""

from __future__ import annotations

import copy
import functools
from typing import Any

from torch import nn

from mmcompat.distributed.gradients import with_every_ranks_terms
from mmcompat.integrations.engine.engines import MmcvRunner
from mmcompat.integrations.mmcv.models import build_checked
from mmcompat.patching import Original
from mmcompat.recipes.reading import owners_of
from mmcompat.structure import unwrapped
from mmcompat.training.losses import Losses, guarded
from mmcompat.training.run import current_run


def build_model(original: Original, *args: Any, **kwargs: Any) -> nn.Module:
    part = args[0] if args else kwargs.get("cfg")
    for config in owners_of(part):
        if part is config.get("model"):  # building takes keys out of it, and the trial comes later
            config.__dict__.setdefault("mmcompat_unbuilt_model", copy.deepcopy(part))
    return build_checked(functools.partial(original, *args, **kwargs), MmcvRunner().on_cpu())


def parse_guarded(original: Original, *args: Any) -> Any:
    """`_parse_losses`, a method or a static one."""
    run, parse = current_run(), functools.partial(original, *args[:-1])
    losses: Losses = args[-1]
    if run is None or run.stepping is None:
        return parse(losses)
    model = args[0] if len(args) > 1 else unwrapped(run.stepping.model)
    return guarded(run, model, losses, lambda terms: parse(with_every_ranks_terms(terms)))


def build_on_cpu(original: Original, model: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> Any:
    from mmcv.parallel import MMDistributedDataParallel

    if device == "cpu":
        return MMDistributedDataParallel(model, *args, **kwargs)
    return original(model, device, *args, **kwargs)

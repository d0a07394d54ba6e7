"""Acting at a runner's hook points. Nothing is registered with it, so the user's own hooks stay as they are."""

from __future__ import annotations

import collections
from typing import Any, Callable

from mmcompat.patching import wraps
from mmcompat.stacks import LINE_2, LINE_3
from mmcompat.stacks.common import run

Handler = Callable[[Any], None]
_REASON = "Lets mmcompat act before and after a runner's hooks, without being one of them."
_handlers: dict[tuple[str, str], list[Handler]] = collections.defaultdict(list)


def on(*points: str, when: str = "after") -> Callable[[Handler], Handler]:
    """Call `handler(runner)` 'before' or 'after' the hooks at these points."""

    def register(handler: Handler) -> Handler:
        for point in points:
            _handlers[when, point].append(handler)
        return handler

    return register


@wraps("runner-events", "mmcv.runner.base_runner:BaseRunner.call_hook", LINE_2, _REASON)
@wraps("runner-events", "mmengine.runner.runner:Runner.call_hook", LINE_3, _REASON)
def call_around(original: Any, runner: Any, fn_name: str, **kwargs: Any) -> None:
    if fn_name == "before_train_iter" and run.current is not None:
        run.current.batch = kwargs.get("data_batch", getattr(runner, "data_batch", None))
    for handler in _handlers["before", fn_name]:
        handler(runner)
    original(runner, fn_name, **kwargs)
    for handler in _handlers["after", fn_name]:
        handler(runner)

"""Giving one run the picks of another, where the two differ only among values that tie within rounding.

Some models take the top k of near-equal scores, or test them for equality. All that follows a pick differs with it.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import sys
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch import Tensor

from mmcompat.versions import LIBRARIES

_TIE = 1e-4  # of the largest value


class Picks:
    def __init__(self) -> None:
        self._by_line: dict[tuple[str, int], list[Any]] = collections.defaultdict(list)

    def recorded(self) -> contextlib.AbstractContextManager[None]:
        self._by_line.clear()
        return self._seeing(lambda earlier, own, *args, **kwargs: earlier.append(_copied(own)) or own)

    def replayed(self) -> contextlib.AbstractContextManager[None]:
        return self._seeing(lambda earlier, own, *args, **kwargs: _tied(earlier.pop(0), own, *args, **kwargs))

    @contextlib.contextmanager
    def _seeing(self, see: Callable[..., Any]) -> Iterator[None]:
        def seen(op: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(op)
            def call(*args: Any, **kwargs: Any) -> Any:
                own, caller = op(*args, **kwargs), sys._getframe(1)
                home = caller.f_globals.get("__name__", "")
                is_pick = home.startswith(LIBRARIES) and args[0].is_floating_point() and args[0].numel() > 0
                return see(self._by_line[home, caller.f_lineno], own, *args, **kwargs) if is_pick else own

            return call

        with contextlib.ExitStack() as undoing:
            for owner, name in ((torch, "topk"), (Tensor, "topk"), (Tensor, "__eq__")):
                undoing.enter_context(mock.patch.object(owner, name, seen(getattr(owner, name))))
            yield


def _copied(pick: Any) -> Any:
    """PointRend adds to its indices in place."""
    return [each.detach().clone() for each in pick] if isinstance(pick, tuple) else copy.deepcopy(pick)


def _tied(theirs: Any, own: Any, values: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Their pick if it is as good as our own among our values, and otherwise our own."""
    margin = _TIE * values.detach().abs().max().clamp(min=0.1)  # small distances come from larger terms
    if isinstance(own, Tensor):
        is_tie = theirs.shape == own.shape and ((theirs == own) | ((values - args[0]).abs() <= margin)).all()
        return theirs if is_tie else own
    if not isinstance(own, tuple) or theirs[1].shape != own[1].shape:
        return own
    picked = values.gather(kwargs.get("dim", args[1] if len(args) > 1 else -1), theirs[1])
    return type(own)((picked, theirs[1])) if ((picked - own[0]).abs() <= margin).all() else own

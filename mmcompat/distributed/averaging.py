"""The ways of averaging gradients over the ranks. Each is given them one by one, while backward is still running.

Messages are made up by the parameters' order of definition, never by DDP's buckets, which change after a run's first
step. A sum's rounding depends on its place in a message, so this keeps a resumed run exact.
"""

from __future__ import annotations

import math
import zlib
from typing import Any, Dict, Mapping

import torch
from torch import Tensor

from mmcompat.distributed.routes import Route, Wait

Feedback = Dict[str, Dict[str, Tensor]]
_ELEMENTS_A_MESSAGE = 2**18  # at least
_RANK = 8


class Exact:
    def __init__(self, shapes: Mapping[str, torch.Size], route: Route, ranks: int) -> None:
        self._route, self._ranks = route, ranks
        self._errors: dict[str, Tensor] = {}  # what compression has left out so far, by a message's first name
        self._bases: dict[str, Tensor] = {}
        self._members: dict[str, list[str]] = {}  # of each name's message
        self._given: dict[str, Tensor] = {}
        self._sent: list[tuple[Wait, Tensor, list[Tensor]]] = []
        filling: list[str] = []
        for name, shape in shapes.items():
            if sum(shapes[each].numel() for each in filling) >= _ELEMENTS_A_MESSAGE:
                filling = []
            self._members[name] = [] if shape.numel() >= _ELEMENTS_A_MESSAGE else filling
            self._members[name].append(name)

    def add(self, name: str, gradient: Tensor) -> None:
        """After `finish`, the tensor holds the mean."""
        self._given[name], members = gradient, self._members[name]
        if all(each in self._given for each in members):
            parts = [self._given.pop(each).view(-1) for each in members]
            message = self._encoded(members[0], parts[0] if len(parts) == 1 else torch.cat(parts))
            self._sent.append((self._route(message), message, parts))

    def finish(self) -> None:
        sent, self._sent = self._sent, []
        for wait, message, parts in sent:
            wait()
            for part, mean in (
                zip(parts, message.split([len(part) for part in parts])) if message is not parts[0] else ()
            ):
                part.copy_(mean)

    def feedback(self) -> Feedback:
        """Collective, for a checkpoint. Only the errors' sum over the ranks matters, so each goes on with the mean."""
        for wait in [self._route(self._errors[name].div_(self._ranks)) for name in sorted(self._errors)]:
            wait()
        return dict(errors=self._errors, bases=self._bases) if self._errors else {}

    def restore(self, saved: Feedback) -> None:
        """What was saved under another setting does not fit, and is left out."""
        for own, kept in ((self._errors, saved.get("errors", {})), (self._bases, saved.get("bases", {}))):
            if {name: each.shape for name, each in own.items()} == {name: each.shape for name, each in kept.items()}:
                own.update({name: each.to(own[name]) for name, each in kept.items()})

    def _encoded(self, name: str, message: Tensor) -> Tensor:
        return message.mul_(1 / self._ranks)


class Halved(Exact):
    """In bfloat16. What rounding drops is added to the next step's gradient."""

    def __init__(self, shapes: Mapping[str, torch.Size], *args: Any) -> None:
        super().__init__(shapes, *args)
        for members in self._members.values():
            self._errors[members[0]] = torch.zeros(sum(shapes[name].numel() for name in members))

    def _encoded(self, name: str, message: Tensor) -> Tensor:
        wanted = self._errors[name].add_(message, alpha=1 / self._ranks)
        rounded = wanted.bfloat16()
        wanted.sub_(rounded).nan_to_num_(0, 0, 0)
        return rounded


class LowRank(Exact):
    """PowerSGD (Vogels, Karimireddy and Jaggi, 2019): one step of subspace iteration on each matrix, from the last
    step's basis. What it misses is added to the next step's gradient."""

    def __init__(self, shapes: Mapping[str, torch.Size], *args: Any) -> None:
        sides = {name: (shape[0], math.prod(shape[1:])) for name, shape in shapes.items() if len(shape) > 1}
        self._sides = {name: (a, b) for name, (a, b) in sides.items() if 2 * _RANK * (a + b) < a * b}
        # Of a matrix, what is sent first is its product with the basis.
        lefts = {name: torch.Size((rows, _RANK)) for name, (rows, _) in self._sides.items()}
        super().__init__({**shapes, **lefts}, *args)
        self._rights = Exact({name: torch.Size((b, _RANK)) for name, (_, b) in self._sides.items()}, *args)
        self._pending: dict[str, tuple[Tensor, Tensor]] = {}
        for name, (rows, columns) in self._sides.items():
            self._errors[name], self._bases[name] = torch.zeros(rows, columns), _random_basis(name, columns)

    def add(self, name: str, gradient: Tensor) -> None:
        if name in self._sides:
            matrix = gradient.view(self._sides[name])
            gradient = self._errors[name].add_(matrix) @ self._bases[name]
            self._pending[name] = matrix, gradient
        super().add(name, gradient)

    def finish(self) -> None:
        super().finish()
        found = {}
        for name, (matrix, product) in self._pending.items():
            left = torch.linalg.qr(product.double()).Q.float()
            right = (left.T @ self._errors[name]).T.contiguous()
            self._errors[name].addmm_(left, right.T, alpha=-1)
            self._rights.add(name, right)
            found[name] = matrix, left, right
        self._rights.finish()
        for name, (matrix, left, right) in found.items():
            torch.mm(left, right.T, out=matrix)
            lengths = right.norm(dim=0)
            if not lengths.isfinite().all():
                self._errors[name].zero_()
            # A direction that found nothing would stay empty for good.
            self._bases[name] = torch.where((lengths > 0) & lengths.isfinite(), right / lengths, self._bases[name])
        self._pending = {}


def _random_basis(name: str, columns: int) -> Tensor:
    """The same on every rank."""
    return torch.randn(columns, _RANK, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


WAYS = {"exact": Exact, "bf16": Halved, "low-rank": LowRank}

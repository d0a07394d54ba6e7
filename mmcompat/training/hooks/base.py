"""What a run does at a runner's hook points. Nothing is registered with it, so the user's hooks stay as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

from mmcompat.interfaces import RunnerView

if TYPE_CHECKING:
    from mmcompat.training.run import Run


class Hook:
    """The methods are in the order of their calls."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def training_starts(self, runner: RunnerView) -> None:
        """After the runner's own hooks."""

    def epoch_starts(self, runner: RunnerView) -> None:
        """After them."""

    def step_starts(self, runner: RunnerView) -> None:
        """Before them."""

    def backward_ends(self) -> None:
        """Under DDP, for a loss that the model's own method has summed."""

    def step_ends(self, runner: RunnerView) -> None:
        """Before them. On 2.x, one of them is yet to run backward."""

    def step_is_done(self, runner: RunnerView) -> None:
        """After them."""

    def epoch_ends(self, runner: RunnerView) -> None:
        """Before them, and so before the save."""

    def epoch_is_done(self, runner: RunnerView) -> None:
        """After them."""

    def evaluation_starts(self, runner: RunnerView) -> None:
        """After them."""

    def scored_by_coco(self, evaluation: Any) -> None:
        """On rank 0, with pycocotools' COCOeval, whose curves are in the order of its `label_order`."""

    def evaluated(self, runner: RunnerView, scores: Mapping[str, Any]) -> None:
        """On 2.x, only on rank 0."""

    def run_ends(self, runner: RunnerView) -> None:
        """Before them, and only if all went well."""

    def close(self) -> None:
        """However the run ended."""

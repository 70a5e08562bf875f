"""Schedulers that move once a step, however often a trainer's body runs."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from paceline._core.errors import UsageError


class Schedules:
    def __init__(
        self,
        schedulers: Sequence[LRScheduler],
        optimizers: Sequence[Optimizer],
        in_body: Callable[[], bool],
    ) -> None:
        def do_nothing(_: LRScheduler, epoch: float | None = None) -> None:
            if epoch is not None:
                raise UsageError(
                    "the job moves a scheduler by step() with no argument: give its periods in "
                    "steps, or leave it out of distribute() and step it before optimizer.step()"
                )
            if not in_body():
                raise UsageError(
                    "a scheduler that is given to distribute() moves once a step. Leave out one "
                    "that you step between loops"
                )

        self._steps: list[Callable[[], Any]] = []
        self._done = 0
        for optimizer in optimizers:
            # Or every scheduler, given to us or not, warns that the optimizer has not stepped.
            optimizer._opt_called = True  # type: ignore[attr-defined]
        for scheduler in schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                raise UsageError(
                    "ReduceLROnPlateau does not move every step: leave it out of distribute(), "
                    "and step it between loops with the result of job.once()"
                )
            if not any(scheduler.optimizer is optimizer for optimizer in optimizers):
                raise UsageError("a scheduler's optimizer must be given to distribute() too")
            self._steps.append(scheduler.step)
            # An attribute of the instance would end up in its state_dict().
            kind = type(scheduler)
            scheduler.__class__ = type(kind.__name__, (kind,), {"step": do_nothing})

    def advance_to(self, steps_done: int) -> None:
        for _ in range(self._done, steps_done if self._steps else 0):
            for step in self._steps:
                step()
        self._done = steps_done

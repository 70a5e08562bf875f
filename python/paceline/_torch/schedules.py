"""Schedulers that move once a step, however often a trainer's body runs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from paceline._core.errors import UsageError
from paceline._torch.options import MEMBERS


class _Settings:
    """What some dicts hold at one moment, to be put back later."""

    def __init__(self, homes: Sequence[dict[str, Any]]) -> None:
        self._values = [
            (home, {k: v for k, v in home.items() if k not in MEMBERS}) for home in homes
        ]
        # A scheduler changes a rate that is a tensor in place.
        self._tensors = [
            (value, value.detach().clone())
            for _, values in self._values
            for value in values.values()
            if isinstance(value, torch.Tensor)
        ]

    def restore(self) -> None:
        for home, values in self._values:
            home.update(values)
        for tensor, value in self._tensors:
            tensor.detach().copy_(value)


def _reduce_as_plain(scheduler: LRScheduler) -> tuple[object, ...]:
    """A pickle or a copy is of the program's own class, and no part of the job."""
    plain: LRScheduler = object.__new__(type(scheduler).__bases__[0])
    vars(plain).update(vars(scheduler))
    return copy.copy, (plain,)


class Schedules:
    def __init__(
        self,
        schedulers: Sequence[LRScheduler],
        optimizers: Sequence[Optimizer],
        round_length: int,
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
        self.schedulers, self._optimizers = schedulers, optimizers
        self._round_length = round_length
        # `_furthest` and the keys of `_past` are counts of steps that are done.
        self._furthest = 0
        self._past: dict[int, _Settings] = {}
        self._at_furthest: _Settings | None = None  # While the program is behind `_furthest`.
        self.may_step_back = False  # Also in a round of one step.
        for optimizer in optimizers:
            # Without this flag, every scheduler warns that the optimizer has not stepped.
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
            # `step` is replaced in a subclass, since state_dict() would save an instance's own.
            kind = type(scheduler)
            methods = {"step": do_nothing, "__reduce__": _reduce_as_plain}
            scheduler.__class__ = type(kind.__name__, (kind,), methods)

    def move_to(self, steps_done: int) -> None:
        """A scheduler cannot go back, so the last round's hyperparameters are remembered."""
        if not self._past:
            self._remember()
        if steps_done < self._furthest:
            self._at_furthest = self._at_furthest or self._settings()
            self._past[steps_done].restore()
            return
        if self._at_furthest:
            self._at_furthest.restore()
            self._at_furthest = None
        if self.may_step_back and steps_done > self._furthest:
            self._past = {self._furthest: self._settings()}
        if not self._steps:
            self._furthest = max(self._furthest, steps_done - self._round_length)
        while self._furthest < steps_done:
            for step in self._steps:
                step()
            self._furthest += 1
            if steps_done - self._furthest < self._round_length:
                self._remember()

    def end_loop(self, steps_done: int) -> None:
        self.move_to(steps_done)
        self._past.clear()  # The program may change any setting before the next loop.

    def _remember(self) -> None:
        if self._round_length == 1:
            return
        self._past[self._furthest] = self._settings()
        if len(self._past) > self._round_length:
            del self._past[next(iter(self._past))]

    def _settings(self) -> _Settings:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        return _Settings([*groups, *map(vars, self.schedulers)])

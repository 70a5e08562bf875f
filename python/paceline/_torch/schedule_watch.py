"""Notices a script that goes by its schedulers, since they tell it which step it is in.

That matters to a trainer that runs ahead: see `_reveal_step` in one_loop.py. A scheduler can be
made to wait when it is read. A parameter group is a plain dict and cannot, so its rate is replaced
by one that notes being used.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from paceline._torch.options import Group

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


class _Rate(float):
    was_used = False
    __hash__ = float.__hash__

    def item(self) -> float:
        """For job.log(), from which the script learns nothing."""
        return self.real

    def __reduce__(self) -> tuple[object, ...]:
        return float, (self.real,)


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    def noted(rate: _Rate, *others: object) -> Any:
        rate.was_used = True
        return method(rate, *others)

    return noted


for _name in (*_COMPARISONS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "float", "bool"):
    setattr(_Rate, f"__{_name}__", _noting(getattr(float, f"__{_name}__")))


class ScheduleWatch:
    def __init__(self, schedulers: Sequence[LRScheduler], before_read: Callable[[], None]) -> None:
        """Each of the `schedulers` must have a class of its own, as Schedules gives it."""

        def read(scheduler: LRScheduler, name: str) -> Any:
            before_read()
            return object.__getattribute__(scheduler, name)

        self._optimizers = {scheduler.optimizer for scheduler in schedulers}
        for scheduler in schedulers:
            type(scheduler).__getattribute__ = read  # type: ignore[method-assign, assignment]
        self._rates: list[tuple[Group, float, _Rate]] = []  # With what each was.
        self.may_go_by_rates = False  # In any body so far, between begin() and end().

    def begin(self) -> None:
        for group in (group for each in self._optimizers for group in each.param_groups):
            self.may_go_by_rates |= not isinstance(plain := group["lr"], int | float)
            if not self.may_go_by_rates:
                group["lr"] = _Rate(plain)
                self._rates.append((group, plain, group["lr"]))

    def end(self) -> None:
        rates, self._rates = self._rates, []
        for group, plain, rate in rates:
            self.may_go_by_rates |= rate.was_used
            if group["lr"] is rate:
                group["lr"] = plain

"""Updates of torchmetrics, which one trainer computes and every trainer applies."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities import data

from paceline._hosting.patches import replaced

State = dict[str, Any]

_JOINS: dict[object, Callable[[Any, Any], Any]] = {
    data.dim_zero_sum: torch.add,
    data.dim_zero_max: torch.maximum,
    data.dim_zero_min: torch.minimum,
}


class Update(NamedTuple):
    state: State  # What it has added to a fresh metric.
    was_called: bool  # By forward(), which also gives the batch's own value.
    # In place of the state, for a metric whose states cannot be joined: the arguments of update().
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]]


class Metrics:
    def __init__(self, module: nn.Module) -> None:
        self.by_name = {name: m for name, m in module.named_modules() if isinstance(m, Metric)}
        for each in module.modules():
            if isinstance(each, MetricCollection) and not each._groups_checked:
                # It would choose which to update by the first batch that its trainer saw.
                each._enable_compute_groups = False

    def states(self) -> dict[str, State]:
        return {name: _state_of(metric) for name, metric in self.by_name.items()}

    def load(self, states: Mapping[str, State]) -> None:
        for name, state in states.items():
            vars(self.by_name[name]).update(state, _computed=None)

    @contextlib.contextmanager
    def recording(self, updates: dict[str, Update]) -> Iterator[None]:
        """Inside it every metric is fresh, and afterwards it is as it was."""
        calls: dict[str, list[Any]] = {name: [] for name in self.by_name}
        with contextlib.ExitStack() as stack:
            for name, metric in self.by_name.items():
                stack.enter_context(_fresh(metric))
                if not _can_join(metric):
                    stack.enter_context(_noting(metric, calls[name]))
            yield
            for name, metric in self.by_name.items():
                if metric._update_count:
                    state = {} if calls[name] else _state_of(metric)
                    updates[name] = Update(state, metric._forward_cache is not None, calls[name])

    def apply(self, pieces: Sequence[Mapping[str, Update]]) -> None:
        """Those of one batch. Wrappers compute from their children, so all move together."""
        by_name = {
            name: updates
            for name in self.by_name
            if (updates := [piece[name] for piece in pieces if name in piece])
        }
        called = [name for name, updates in by_name.items() if updates[0].was_called]
        values = {}
        with contextlib.ExitStack() as stack:
            for name, updates in by_name.items() if called else ():
                stack.enter_context(_fresh(self.by_name[name]))
                _add(self.by_name[name], updates)
            for name in called:
                values[name] = self.by_name[name].compute()
        for name, updates in by_name.items():
            _add(self.by_name[name], updates)
            if name in values:
                self.by_name[name]._forward_cache = values[name]


def _state_of(metric: Metric) -> State:
    return {name: getattr(metric, name) for name in (*metric._defaults, "_update_count")}


def _fresh(metric: Metric) -> contextlib.AbstractContextManager[None]:
    defaults: State = {
        name: [] if isinstance(default, list) else default.to(metric.device, copy=True)
        for name, default in metric._defaults.items()
    }
    return replaced(metric, **defaults, _update_count=0, _computed=None, _forward_cache=None)


def _can_join(metric: Metric) -> bool:
    return all(
        isinstance(default, list) or metric._reductions[name] in _JOINS
        for name, default in metric._defaults.items()
    )


@contextlib.contextmanager
def _noting(metric: Metric, calls: list[Any]) -> Iterator[None]:
    depth = 0  # forward() calls update(), and may do so twice.

    def note(method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        nonlocal depth
        if depth == 0:
            calls.append((arguments, named))
        depth += 1
        result = method(*arguments, **named)
        depth -= 1
        return result

    methods = {
        name: functools.partial(note, getattr(metric, name)) for name in ("forward", "update")
    }
    with replaced(metric, **methods):
        yield


def _add(metric: Metric, updates: Sequence[Update]) -> None:
    count = metric._update_count + 1
    for state, _, calls in updates:
        for arguments, named in calls:
            metric.update(*arguments, **named)
        for name in metric._defaults if state else ():
            old, new = getattr(metric, name), state[name]
            if isinstance(old, list):
                old.extend(new)
            else:
                setattr(metric, name, _JOINS[metric._reductions[name]](old, new))
    metric._update_count, metric._computed = count, None

"""A stock optimizer whose steps the workers take, each on the part of the state that it holds.

What the script has changed goes along with the call. A step that the workers cannot take, such as
one with a new hook or between two loops, is taken here on borrowed state, with the same kernels.
Which it is never depends on what only some replicas have read.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from paceline._core import library, records
from paceline._core.library import Algorithm
from paceline._core.records import Head
from paceline._torch.calls import Amendment, Calls
from paceline._torch.deferred import Deferred
from paceline._torch.group_weights import GroupWeights
from paceline._torch.held_state import State
from paceline._torch.lent_state import LentState, only_with
from paceline._torch.optimizers import JobOptimizer, state_names


class GroupOptimizer:
    def __init__(
        self,
        optimizer: JobOptimizer,
        held: Mapping[torch.Tensor, tuple[int, int]],
        calls: Calls,
        weights: GroupWeights,
        fetch: Callable[[], State],
    ) -> None:
        """`held` has the index and the declared group of each parameter that workers hold."""
        self._optimizer, self._held, self._calls, self._weights = optimizer, held, calls, weights
        self.state = LentState(optimizer.optimizer, set(map(id, held)), fetch)

    def give_up_first_state(self) -> None:
        if self._has_usual_state():
            self.state.hand_back()

    def take_over(self) -> None:
        self.state.borrow()
        self._weights.take_over(index for index, _ in self._held.values())
        self._resolve_gradients()

    def step(self, step_here: Callable[[], Any]) -> Any:
        groups = self._groups() if self._calls.is_open else None
        if groups is None or not self._has_usual_state():
            self.take_over()
            return step_here()

        scale, limit = self._clipping()
        stepped = {i: p.grad for p, (i, _) in self._held.items() if p.grad is not None}
        amendments: list[Amendment] = [
            *((Head(i, records.WEIGHTS), values) for i, values in self._weights.changes().items()),
            *(
                (Head(i, records.GRADIENT), g)
                for i, g in stepped.items()
                if type(g) is not Deferred
            ),
            *self._hand_back_state(),
        ]
        self._calls.make(stepped, groups=groups, scale=scale, limit=limit, amendments=amendments)
        self._weights.follow(stepped)

        if any(p.grad is not None and p not in self._held for p in self._optimizer.parameters()):
            with (
                only_with(self._optimizer.optimizer, lambda p: p not in self._held),
                self.state.unwatched(),
            ):
                step_here()
        return None

    def _groups(self) -> list[library.Optimizer] | None:
        """The declared groups with their present options, if the workers can still run them."""
        real = self._optimizer.optimizer
        if not self._optimizer.is_stock() or hasattr(real, "found_inf"):
            return None
        declared, found = self._calls.groups, 0
        now: dict[int, library.Optimizer] = {}
        for group, described in zip(
            real.param_groups, self._optimizer.hyperparameters(), strict=True
        ):
            held = [p for p in group["params"] if p in self._held]
            found += len(held)
            for number in {self._held[parameter][1] for parameter in held}:
                if number in now or not _has_same_state(described, declared[number]):
                    return None
                now[number] = described
            if any(type(p.grad) is torch.Tensor and p.grad.is_sparse for p in held):
                return None
        is_whole = found == len(self._held)
        return [now.get(n, group) for n, group in enumerate(declared)] if is_whole else None

    def _clipping(self) -> tuple[float, float | None]:
        """What the workers are to do to the gradient. If that cannot say all, it is fetched."""
        notes = {
            (g.scale, g.limit)
            if type(g) is Deferred and g.parameter is parameter and not g.is_zero
            else None
            for parameter in self._held
            if (g := parameter.grad) is not None
        }
        if len(notes) == 1 and (note := notes.pop()):
            return 1 if note[0] is None else note[0], note[1]
        self._resolve_gradients()
        return 1, None

    def _resolve_gradients(self) -> None:
        for parameter in self._optimizer.parameters():
            if isinstance(parameter.grad, Deferred):
                parameter.grad.source.resolve()

    def _has_usual_state(self) -> bool:
        states = self._optimizer.optimizer.state
        return not self.state.is_borrowed or all(
            _flattened(dict.get(states, parameter, {}), parameter, self._calls.groups[number])
            for parameter, (_, number) in self._held.items()
        )

    def _hand_back_state(self) -> Iterator[Amendment]:
        if not self.state.is_borrowed:
            return
        states = self.state.hand_back()
        for parameter, (index, number) in self._held.items():
            flat = _flattened(states.get(parameter, {}), parameter, self._calls.groups[number])
            assert flat
            for array, values in enumerate(flat[1], 1):
                yield Head(index, array, updates=flat[0]), values


def _has_same_state(one: library.Optimizer, other: library.Optimizer) -> bool:
    return (one.algorithm, state_names(one)) == (other.algorithm, state_names(other))


def _flattened(
    state: Mapping[str, Any], parameter: torch.Tensor, group: library.Optimizer
) -> tuple[int, Sequence[torch.Tensor | None]] | None:
    """Its count of updates and its arrays, unless it has more than those would keep."""
    names = state_names(group)
    present = {name: value for name, value in state.items() if value is not None}
    if not present:
        return 0, [None] * len(names)
    updates = 1.0 if group.algorithm == Algorithm.SGD else float(present.pop("step", -1))
    fits = present.keys() == set(names) and all(
        isinstance(each, torch.Tensor) and each.shape == parameter.shape and not each.is_sparse
        for each in present.values()
    )
    if not fits or updates < 0 or not updates.is_integer():
        return None
    if updates > 0:
        return int(updates), [present[name] for name in names]
    # The kernels begin with the first values themselves.
    first = group.initial_accumulator_value
    is_fresh = all(bool((each == first).all()) for each in present.values())
    return (0, [None] * len(names)) if is_fresh else None

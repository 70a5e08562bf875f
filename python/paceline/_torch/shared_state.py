"""A replica's side of whatever optimizer state the workers share out among themselves."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from paceline._core import records
from paceline._core.library import Kind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at
from paceline._core.records import Head
from paceline._core.trainer import LaunchedTrainer, Task
from paceline._torch.calls import Calls
from paceline._torch.deferred import DeferredMean, Values
from paceline._torch.group_optimizer import GroupOptimizer
from paceline._torch.group_weights import GroupWeights
from paceline._torch.held_state import fetch_state
from paceline._torch.lent_state import LentState
from paceline._torch.masters import Masters
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.own_shares import OwnShares, TensorState, restore_whole
from paceline._torch.stored import Store
from paceline._torch.views import Arrays


class WholeState:
    """For a replica whose workers share nothing out."""

    parameters: Collection[int] = ()  # By id(), those whose optimizer's state it may lack.

    def load(self, saved: Mapping[str, Any] | None, own_states: Mapping[int, TensorState]) -> None:
        """After the optimizers, with what capture() gave unless the job has just begun.

        `own_states` are those that the worker has not kept for itself.
        """

    def capture(self) -> dict[str, Any]:
        return {}

    def begin_outer_body(self, task: Task) -> DeferredMean | None:
        """Returns the part of the pass's gradient that workers hold."""
        return None

    def step(self, optimizer: JobOptimizer, step_here: Callable[[], Any]) -> Any:
        return step_here()

    def take_over(self, optimizer: JobOptimizer) -> None:
        """For a step that this trainer makes by itself, on all the parameters."""

    def end_outer_body(self) -> None:
        """Before the pass's task is completed."""


class SharedState(WholeState):
    """For a job whose workers all-reduce."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        arrays: Arrays,
        optimizers: Sequence[JobOptimizer],
        weights: Bytes,
        calls: Calls,
        masters: Masters,
        store: Store,
    ) -> None:
        self._trainer, self._arrays, self._optimizers = trainer, arrays, optimizers
        self._calls, self._floats = calls, len(weights) // FLOAT_BYTES
        dense = {i: e for i, e in enumerate(arrays.entries) if e.info.kind == Kind.PARAMETER}
        self._held = {e.tensor: (i, e.info.group) for i, e in dense.items() if e.info.group > 0}
        indices = [index for index, _ in self._held.values()]
        self._weights = GroupWeights(trainer, arrays, indices, weights, masters)
        self.jobs = self._weights.jobs

        self._in_group: dict[JobOptimizer, GroupOptimizer] = {}
        own: dict[int, JobOptimizer] = {}
        for number, optimizer in enumerate(optimizers):
            parameters = set(optimizer.parameters())
            if held := {p: place for p, place in self._held.items() if p in parameters}:
                by_id = {id(parameter): index for parameter, (index, _) in held.items()}
                groups = {key: calls.groups[dense[i].info.group] for key, i in by_id.items()}
                fetch = functools.partial(fetch_state, trainer, arrays, self._floats, by_id, groups)
                self._in_group[optimizer] = GroupOptimizer(
                    optimizer, held, calls, self._weights, fetch
                )
            elif not any(entry.table and entry.tensor in parameters for entry in arrays.entries):
                own[number] = optimizer
        self._states: dict[JobOptimizer, LentState] = {
            optimizer: each.state for optimizer, each in self._in_group.items()
        }
        self.parameters = shared_out = set(map(id, self._held))

        self._own: OwnShares | None = None
        if trainer.states_copies():
            tensors = {
                index: (entry.tensor, arrays.view(self.jobs, index))
                for index, entry in dense.items()
                if entry.info.group == 0 and entry.tensor.numel() > 0
            }
            own = {number: each for number, each in own.items() if each.is_divisible()}
            self._own = OwnShares(trainer, own, tensors, calls, masters, store)
            self._states |= self._own.states
            shared_out |= {id(parameter) for parameter, _ in tensors.values()}

    def capture(self) -> dict[str, Any]:
        if self._own:
            self._own.deposit_all()
        states = (self._states.get(optimizer) for optimizer in self._optimizers)
        lent = [n for n, state in enumerate(states) if state is not None and not state.is_borrowed]
        return {"lent": lent, "weights": self._weights.changes()}

    def load(self, saved: Mapping[str, Any] | None, own_states: Mapping[int, TensorState]) -> None:
        self._weights.load()
        if saved is None:  # The job has taken its first state from some trainer's optimizers.
            for each in self._in_group.values():
                each.give_up_first_state()
            return
        self._weights.restore(saved["weights"])
        whole = []
        for number in saved["lent"]:
            if (state := self._states.get(self._optimizers[number])) is None:
                whole.append(number)
            else:
                state.hand_back()
        entries = self._arrays.entries
        restore_whole(
            self._optimizers, whole, ((entries[i].tensor, s) for i, s in own_states.items())
        )

    def begin_outer_body(self, task: Task) -> DeferredMean | None:
        self._calls.is_open, self._calls.is_owed = True, bool(self._held)

        def fetch() -> Values:
            mean = bytes_at(self._trainer.read_gradient(task.step), self._floats)
            return lambda parameter: self._arrays.view(mean, self._held[parameter][0])

        present = [p for p, (index, _) in self._held.items() if not task.absent[index]]
        return DeferredMean(present, fetch) if present else None

    def step(self, optimizer: JobOptimizer, step_here: Callable[[], Any]) -> Any:
        if optimizer in self._in_group:
            return self._in_group[optimizer].step(step_here)
        if self._own and optimizer in self._own.states:
            return self._own.step(optimizer, step_here)
        return step_here()

    def take_over(self, optimizer: JobOptimizer) -> None:
        if optimizer in self._in_group:
            self._in_group[optimizer].take_over()
        elif optimizer in self._states:
            self._states[optimizer].borrow()

    def end_outer_body(self) -> None:
        changes: Mapping[int, torch.Tensor] = self._weights.changes()
        if changes or self._calls.is_owed:
            self._calls.make(amendments=[(Head(i, records.WEIGHTS), v) for i, v in changes.items()])
        self._weights.follow(())
        self._calls.is_open = False

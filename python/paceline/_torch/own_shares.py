"""Shares out the optimizers that replicas run themselves: a script's own, and any on a GPU.

Each replica keeps the state of only the tensors that its worker holds, and steps only those. The
new weights then reach the others through their workers. A replica *deposits* state with its worker
when a checkpoint or another worker wants it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from paceline._core import randomness, records
from paceline._core.errors import UsageError
from paceline._core.records import Head
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.calls import Calls
from paceline._torch.held_state import State
from paceline._torch.lent_state import LentState, only_with
from paceline._torch.masters import Masters
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.stored import Store

TensorState = dict[int, dict[str, Any]]  # By the number of each optimizer that has any.


class OwnShares:
    def __init__(
        self,
        trainer: LaunchedTrainer,
        optimizers: Mapping[int, JobOptimizer],
        tensors: Mapping[int, tuple[torch.Tensor, torch.Tensor]],
        calls: Calls,
        masters: Masters,
        store: Store,
    ) -> None:
        """`optimizers` are by number. `tensors` has each parameter and the job's view of it."""
        self._trainer, self._calls, self._masters, self._store = trainer, calls, masters, store
        self._tensors = tensors
        self._indices = {parameter: index for index, (parameter, _) in tensors.items()}
        self._numbers = {optimizer: number for number, optimizer in optimizers.items()}
        shared = set(map(id, self._indices))
        self.states = {
            optimizer: LentState(optimizer.optimizer, shared, partial(self._gather, number))
            for number, optimizer in optimizers.items()
        }
        self._mine: dict[int, TensorState] = {}  # As the last step has left it.
        self._deposited: set[int] = set()
        trainer.on_wanted(lambda flags: self._deposit([i for i, f in enumerate(flags) if f]))

    def deposit_all(self) -> None:
        self._deposit(self._mine.keys() - self._deposited)

    def step(self, optimizer: JobOptimizer, step_here: Callable[[], Any]) -> Any:
        state, indices = self.states[optimizer], self._indices
        stepped = {
            indices[p]
            for p in optimizer.parameters()
            if p in indices and (p.requires_grad or p.grad is not None)
        }
        if not (self._calls.is_open and stepped and optimizer.is_divisible()):
            state.borrow()
            return step_here()

        self._calls.make()
        foreign = self._trainer.foreign()
        self._keep_only({index for index in self._tensors if not foreign[index]})
        number = self._numbers[optimizer]
        dict.update(state, self._mine_of(number))
        generators = [generator.state() for generator in randomness.generators()]
        with (
            only_with(optimizer.optimizer, lambda p: p not in indices or not foreign[indices[p]]),
            state.unwatched(),
        ):
            returned = step_here()
        self._take_back(optimizer)
        if generators != [generator.state() for generator in randomness.generators()]:
            raise UsageError(
                f"{optimizer.name} draws random numbers as it steps, so each worker's share would "
                "get other ones. Leave stateCopies out"
            )

        values = {i: self._masters.value_of(self._tensors[i][0]) for i in stepped if not foreign[i]}
        amendments = [(Head(index, records.WEIGHTS), each) for index, each in values.items()]
        self._calls.make(stepped, amendments=amendments)
        self._calls.is_owed = True  # The others may still be fetching these weights.
        self._deposited.clear()
        for index in stepped - values.keys():
            self._masters.load(*self._tensors[index])
        return returned

    def _keep_only(self, held: set[int]) -> None:
        self._mine = {index: state for index, state in self._mine.items() if index in held}
        lacking = held - self._mine.keys()
        if all(state.is_borrowed for state in self.states.values()):
            self._mine |= {index: {} for index in lacking}
        elif lacking:
            self._mine |= self._read(lacking)
        for optimizer, state in self.states.items():
            if state.is_borrowed:
                self._take_back(optimizer)

    def _take_back(self, optimizer: JobOptimizer) -> None:
        number, states = self._numbers[optimizer], self.states[optimizer].hand_back()
        for index, mine in self._mine.items():
            mine[number] = states.get(self._tensors[index][0], {})

    def _gather(self, number: int) -> State:
        self.deposit_all()
        others = self._read(self._tensors.keys() - self._mine.keys())
        found = {
            self._tensors[i][0]: each[number] for i, each in others.items() if each.get(number)
        }
        whole = found | self._mine_of(number)
        return {parameter: whole[parameter] for parameter in self._indices if parameter in whole}

    def _mine_of(self, number: int) -> State:
        mine = self._mine.items()
        return {self._tensors[index][0]: each[number] for index, each in mine if each.get(number)}

    def _read(self, indices: Collection[int]) -> dict[int, TensorState]:
        found = self._trainer.read_own_states(self._calls.flags(indices))
        return {head.tensor: self._store.load(data) for head, data in records.read(found)}

    def _deposit(self, indices: Collection[int]) -> None:
        states = [(Head(i, records.OWN_STATE), self._mine.get(i, {})) for i in indices]
        if states:
            written = self._store.save_records(
                states, "an optimizer's state", self._trainer.reserve
            )
            self._trainer.deposit(len(written))
        self._deposited.update(indices)


def restore_whole(
    optimizers: Sequence[JobOptimizer],
    lent: Collection[int],
    states: Iterable[tuple[torch.Tensor, TensorState]],
) -> None:
    """For a job that no longer shares out the state of the optimizers with the `lent` numbers."""
    for parameter, state in states:
        for number in filter(state.get, lent):
            optimizers[number].optimizer.state[parameter] = state[number]

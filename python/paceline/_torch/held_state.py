"""The state of an optimizer that the job runs, which is where the job holds its weights."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch

from paceline._core import library
from paceline._core.errors import UsageError
from paceline._core.library import Algorithm
from paceline._core.memory import FLOAT_BYTES
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.masters import room_like
from paceline._torch.optimizers import JobOptimizer, state_names
from paceline._torch.views import Arrays

State = dict[torch.Tensor, dict[str, Any]]


class HeldState(collections.defaultdict[torch.Tensor, dict[str, Any]]):
    """Stands for an optimizer's `state`. It is fetched for `state_dict()` and for a pickle. A
    script that reaches into it means to change it, which would be lost without a word."""

    def __init__(
        self, optimizer: JobOptimizer, held: set[int], fetch: Callable[[], State], way_out: str
    ) -> None:
        """`held` has the id() of each parameter whose state the job holds."""
        super().__init__(dict)
        self._optimizer, self._held, self._fetch = optimizer.optimizer, held, fetch
        self._refusal = (
            f"the job holds the state of {optimizer.name}, so a script may read it only by "
            f"state_dict(), and load it only before the first loop. {way_out}"
        )
        self.install()
        state_dict = self._optimizer.state_dict

        @functools.wraps(state_dict)
        def with_fetched_state() -> Any:
            self.check_installed()
            self._optimizer.state = self._whole()
            try:
                return state_dict()
            finally:
                self._optimizer.state = self

        self._optimizer.state_dict = with_fetched_state  # type: ignore[method-assign]

    def install(self) -> None:
        """Takes over what the optimizer has for its other parameters."""
        others = dict(dict.items(self._optimizer.state))
        dict.clear(self)
        self.update({key: value for key, value in others.items() if id(key) not in self._held})
        self._optimizer.state = self

    def check_installed(self) -> None:
        if self._optimizer.state is not self:
            self._refuse()

    def _whole(self) -> collections.defaultdict[torch.Tensor, Any]:
        return collections.defaultdict(dict, self._fetch() | dict(dict.items(self)))

    def _refuse(self, *_: object) -> NoReturn:
        raise UsageError(self._refusal)

    clear = items = values = pop = __delitem__ = _refuse

    def __missing__(self, key: torch.Tensor) -> dict[str, Any]:
        return self._refuse() if id(key) in self._held else super().__missing__(key)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._whole().__reduce__()


def groups_of(optimizer: JobOptimizer) -> dict[int, library.Optimizer]:
    """By each parameter's id()."""
    groups = zip(optimizer.optimizer.param_groups, optimizer.hyperparameters(), strict=True)
    return {id(p): described for group, described in groups for p in group["params"]}


def fetch_state(
    trainer: LaunchedTrainer,
    arrays: Arrays,
    floats: int,
    indices: Mapping[int, int],
    groups: Mapping[int, library.Optimizer],
) -> State:
    """As PyTorch's optimizer would have it. `indices` are into `arrays`, by parameters' id()."""

    @functools.cache
    def read(array: int) -> tuple[torch.Tensor, list[int]]:
        memory = torch.empty(floats * FLOAT_BYTES, dtype=torch.uint8, device="cpu")
        return memory, trainer.read_state(array, memory.data_ptr())

    whole: State = {}
    for key, group in groups.items():
        if (index := indices.get(key)) is None or not state_names(group):
            continue
        entry = arrays.entries[index]
        if entry.table:
            raise UsageError(
                f"{entry.info.name} is a table, whose optimizer's state only the job's checkpoints "
                "have. Save no state_dict() of that optimizer"
            )
        updates = read(1)[1][index]
        state = {
            name: room_like(entry.tensor).copy_(arrays.view(read(array)[0], index))
            for array, name in enumerate(state_names(group), 1)
        }
        if group.algorithm != Algorithm.SGD:
            state = {"step": torch.tensor(float(updates), device="cpu"), **state}
        if updates > 0:
            whole[entry.tensor] = state
        elif group.algorithm == Algorithm.ADAGRAD:
            state["sum"].fill_(group.initial_accumulator_value)
            whole[entry.tensor] = state
    return whole

"""How a body's gradients become new weights: through the worker, or in this process alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from paceline._core.trainer import Outcome, Task
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.tables import Table


class Clipping(NamedTuple):
    norm: float | None
    value: float | None


class Exchange(Protocol):
    def initialize(self, task: Task) -> Outcome: ...

    def follow(self, task: Task, weight_so_far: Callable[[], float]) -> None:
        """Makes the model that of the task's weights."""

    def run_own_optimizers(self, task: Task) -> Outcome:
        """Steps, saves or loads the program's own optimizers."""

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        """Fetches these rows in one round trip."""

    def take(self, task: Task, optimizer: JobOptimizer, closure: Closure | None) -> None:
        """Takes the gradients of that optimizer's parameters."""

    def finish(self, task: Task, outcome: Outcome) -> None: ...

"""How a body's gradients become new weights: through the servers, or in this process alone."""

from typing import NamedTuple, Protocol

from paceline._core.trainer import Outcome, Task
from paceline._torch.optimizers import ServerOptimizer


class Clipping(NamedTuple):
    norm: float | None
    value: float | None


class Exchange(Protocol):
    def initialize(self, task: Task) -> Outcome: ...

    def follow(self, task: Task) -> None:
        """Makes the model that of the task's weights."""

    def take(self, task: Task, optimizer: ServerOptimizer) -> None:
        """Takes the gradients of that optimizer's parameters."""

    def finish(self, task: Task, outcome: Outcome) -> None: ...

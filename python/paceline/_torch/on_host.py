"""The exchange of a trainer whose model is on the CPU."""

import torch

from paceline._core.memory import FLOAT_BYTES, bytes_at, check_unwritten
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch.devices import HOST
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.own_optimizers import pointed_at
from paceline._torch.parts import Parts
from paceline._torch.transfer import HostTransfer
from paceline._torch.views import Buffers
from paceline._torch.with_worker import WithWorker


class OnHost(WithWorker):
    """Parameters are views of the job's weights."""

    def __init__(
        self, trainer: LaunchedTrainer, parts: Parts, entries: list[Entry], groups: Groups
    ) -> None:
        super().__init__(trainer, parts, entries, groups, HOST, HostTransfer(trainer))

    def finish(self, task: Task, outcome: Outcome) -> None:
        check_unwritten(self._trainer, self._infos, self._bounds[:-1])
        super().finish(task, outcome)

    def _attach(self, task: Task) -> list[torch.Tensor]:
        count = len(self._shared)
        buffers = self._arrays.entries[count : self._dense_count]
        self._buffers = [Buffers(buffers, self._bounds[count:], self._jobs)]
        return [self._arrays.view(self._jobs, index) for index in range(count)]

    def _follow_weights(self, task: Task) -> None:
        """The views follow by themselves."""

    def _apply(self, task: Task) -> None:
        weights = bytes_at(task.output, task.floats)
        mean = bytes_at(task.output + FLOAT_BYTES * task.floats, task.floats)
        indices = self._own_optimizers.indices
        with pointed_at({self._trained[i]: self._arrays.view(weights, i) for i in indices}):
            self._own_optimizers.step(task, lambda index: self._arrays.view(mean, index))

"""The exchange of a trainer whose model is on the CPU."""

import torch

from paceline._core.library import TaskKind
from paceline._core.memory import FLOAT_BYTES, bytes_at, check_unwritten
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch import copying
from paceline._torch.devices import HOST
from paceline._torch.exchange import Clipping
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.offers import Offers
from paceline._torch.own_optimizers import pointed_at
from paceline._torch.views import Buffers
from paceline._torch.with_worker import Gradients, WithWorker


class OnHost(WithWorker):
    """Parameters are views of the job's weights. Gradients are copied once, to shared memory."""

    def __init__(
        self, trainer: LaunchedTrainer, entries: list[Entry], groups: Groups, clipping: Clipping
    ) -> None:
        super().__init__(trainer, entries, groups, clipping, HOST)
        self._offers: Offers
        self._outputs: dict[int, list[torch.Tensor]] = {}

    def finish(self, task: Task, outcome: Outcome) -> None:
        check_unwritten(self._trainer, self._infos, self._bounds[:-1])
        super().finish(task, outcome)
        outcome.retract = self._offers.finish()

    def _attach(self, task: Task) -> None:
        weights, count = bytes_at(task.weights, task.floats), len(self._shared)
        for index, tensor in enumerate(self._shared):
            tensor.data = self._arrays.view(weights, index)
        bounds = self._bounds[: len(self._trained) + 1]
        self._offers = Offers(self._trained, bounds, self._trainer.offer)
        buffers = self._arrays.entries[count : self._dense_count]
        self._buffers = [Buffers(buffers, self._bounds[count:], weights)]

    def _follow_weights(self, task: Task) -> None:
        if task.kind == TaskKind.COMPUTE and task.offer:
            self._offers.begin(self._output(task))

    def _send(self, task: Task, gradients: Gradients) -> None:
        self._offers.stop()
        views = self._output(task)
        targets, sources = [], []
        for index, gradient in gradients:
            if not self._offers.confirm(index, gradient, views[index]):
                targets.append(views[index])
                sources.append(gradient.to_dense() if gradient.is_sparse else gradient)
        copying.copy(targets, sources, streaming=task.floats > copying.MOST_CACHED_FLOATS)

    def _apply(self, task: Task) -> None:
        weights = bytes_at(task.output, task.floats)
        mean = bytes_at(task.output + FLOAT_BYTES * task.floats, task.floats)
        indices = self._own_optimizers.indices
        with pointed_at({self._trained[i]: self._arrays.view(weights, i) for i in indices}):
            self._own_optimizers.step(task, lambda index: self._arrays.view(mean, index))

    def _output(self, task: Task) -> list[torch.Tensor]:
        if task.output not in self._outputs:
            array = bytes_at(task.output, task.floats)
            views = [self._arrays.view(array, index) for index in range(len(self._trained))]
            self._outputs[task.output] = views
        return self._outputs[task.output]

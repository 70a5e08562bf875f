"""The exchange of a trainer, whose steps the servers take."""

from collections.abc import Sequence

import torch

from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at, check_unwritten, refuse_change
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch.exchange import Clipping
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import ServerOptimizer
from paceline._torch.views import Arrays, Buffers


class WithServers:
    """Parameters are views of the job's weights. Gradients are copied once, to shared memory."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        entries: list[Entry],
        optimizers: Sequence[ServerOptimizer],
        clipping: Clipping,
    ) -> None:
        self._trainer, self._optimizers = trainer, optimizers
        self._infos = [entry.info for entry in entries]
        groups = [group for optimizer in optimizers for group in optimizer.hyperparameters()]
        self._arrays = Arrays(entries, trainer.declare(self._infos, groups, *clipping))
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}
        self._shared = [entry.tensor for entry in entries if entry.info.kind != Kind.BUFFER]
        self._none_taken = bytes(info.kind == Kind.PARAMETER for info in self._infos)

        self._attached: tuple[Bytes, Buffers] | None = None
        self._addresses: list[int] = []
        self._outputs: dict[int, tuple[Bytes, list[torch.Tensor]]] = {}
        self._absent = bytearray()

    def initialize(self, task: Task) -> Outcome:
        def array(number: int) -> Bytes:
            return bytes_at(task.output + number * task.floats * FLOAT_BYTES, task.floats)

        updates = [0] * len(self._infos)
        for index, entry in enumerate(self._arrays.entries):
            self._arrays.view(array(0), index).copy_(entry.tensor.detach())
        for optimizer in self._optimizers:
            for parameter, count, state in optimizer.loaded_state():
                index = self._index[id(parameter)]
                updates[index] = count
                for number, values in enumerate(state, 1):
                    self._arrays.view(array(number), index).copy_(values)
        return Outcome(updates=updates if any(updates) else ())

    def follow(self, task: Task) -> None:
        weights, buffers = self._attached or self._attach(task)
        buffers.load(weights, keep=task.kind == TaskKind.PROCEED)
        self._absent = bytearray(self._none_taken)

    def _attach(self, task: Task) -> tuple[Bytes, Buffers]:
        weights, count = bytes_at(task.weights, task.floats), len(self._shared)
        for index, tensor in enumerate(self._shared):
            tensor.grad = None
            tensor.data = self._arrays.view(weights, index)
        self._addresses = [tensor.data_ptr() for tensor in self._shared]
        for optimizer in self._optimizers:
            optimizer.optimizer.state.clear()
        buffers = Buffers(self._arrays.entries[count:], self._arrays.offsets[count:], task.floats)
        self._attached = weights, buffers
        return self._attached

    def take(self, task: Task, optimizer: ServerOptimizer) -> None:
        if any(optimizer.optimizer.state.values()):
            raise UsageError("the optimizer's state is on the servers: load it before distribute()")
        _, views = self._output(task)
        targets, gradients = [], []
        for parameter in optimizer.parameters():
            if (gradient := parameter.grad) is None:
                continue
            index = self._index[id(parameter)]
            self._absent[index] = False
            targets.append(views[index])
            gradients.append(gradient.to_dense() if gradient.is_sparse else gradient)
        if gradients:
            with torch.no_grad():
                torch._foreach_copy_(targets, gradients)

    def finish(self, task: Task, outcome: Outcome) -> None:
        check_unwritten(self._trainer, self._infos, self._arrays.offsets)
        for index, tensor in enumerate(self._shared):
            if tensor.data_ptr() != self._addresses[index]:
                refuse_change(self._infos[index].name)
        assert self._attached
        self._attached[1].store(self._output(task)[0])
        outcome.absent = bytes(self._absent)

    def _output(self, task: Task) -> tuple[Bytes, list[torch.Tensor]]:
        if task.output not in self._outputs:
            array = bytes_at(task.output, task.floats)
            trained = range(sum(self._none_taken))
            self._outputs[task.output] = array, [self._arrays.view(array, i) for i in trained]
        return self._outputs[task.output]

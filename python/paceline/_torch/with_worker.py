"""The exchange of a trainer, whose worker takes its gradients and gives it weights."""

import functools
from collections.abc import Iterator, Sequence

import torch

from paceline._core import library
from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at, check_unwritten, refuse_change
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch.exchange import Clipping
from paceline._torch.inventory import Entry
from paceline._torch.keeper import Keeper
from paceline._torch.lookups import flat_ids
from paceline._torch.notes import Notes
from paceline._torch.offers import Offers
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.tables import Table
from paceline._torch.views import Arrays, Buffers


class WithWorker:
    """Parameters are views of the job's weights. Gradients are copied once, to shared memory."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        entries: list[Entry],
        optimizers: Sequence[JobOptimizer],
        clipping: Clipping,
    ) -> None:
        self._trainer = trainer
        self._native = [optimizer for optimizer in optimizers if not optimizer.is_own]
        self._notes: dict[JobOptimizer, Notes] = {}
        groups: list[library.Optimizer] = []
        for optimizer in optimizers:
            if optimizer.is_own:
                self._notes[optimizer] = Notes(optimizer, len(groups), entries)
            groups += optimizer.hyperparameters()
        notes = [entry for each in self._notes.values() for entry in each.entries]
        entries = sorted(entries + notes, key=lambda entry: entry.info.kind)

        self._infos = [entry.info for entry in entries]
        self._arrays = Arrays(entries, trainer.declare(self._infos, groups, *clipping))
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}
        self._trained = [entry.tensor for entry in entries if entry.info.kind == Kind.PARAMETER]
        self._shared = [entry.tensor for entry in entries if entry.info.kind < Kind.BUFFER]
        self._tables = {index: entry.table for index, entry in enumerate(entries) if entry.table}
        self._dense_count = len(entries) - len(self._tables)
        self._none_taken = bytes(i.kind not in (Kind.CONSTANT, Kind.BUFFER) for i in self._infos)
        self._keeper = Keeper(optimizers, self._notes, self._arrays)

        self._attached: tuple[Bytes, Buffers] | None = None
        self._offers: Offers
        self._addresses: list[int] = []
        self._outputs: dict[int, tuple[Bytes, list[torch.Tensor]]] = {}
        self._absent = bytearray()

    def initialize(self, task: Task) -> Outcome:
        def array(number: int) -> Bytes:
            return bytes_at(task.output + number * task.floats * FLOAT_BYTES, task.floats)

        updates = [0] * len(self._infos)
        for index, entry in enumerate(self._arrays.entries):
            self._arrays.view(array(0), index).copy_(entry.tensor.detach())
        for optimizer in self._native:
            for parameter, count, state in optimizer.loaded_state():
                index = self._index[id(parameter)]
                updates[index] = count
                for number, values in enumerate(state, 1):
                    self._arrays.view(array(number), index).copy_(values)
        return Outcome(updates=updates if any(updates) else ())

    def keep(self, task: Task) -> Outcome:
        return self._keeper.do(task)

    def follow(self, task: Task) -> None:
        weights, buffers = self._attached or self._attach(task)
        buffers.load(weights, keep=task.kind == TaskKind.PROCEED)
        for table in self._tables.values():
            table.follow()
        self._absent = bytearray(self._none_taken)
        if task.kind == TaskKind.COMPUTE and task.offer:
            self._offers.begin(self._output(task)[1])

    def _attach(self, task: Task) -> tuple[Bytes, Buffers]:
        weights, count = bytes_at(task.weights, task.floats), len(self._shared)
        for index, tensor in enumerate(self._shared):
            tensor.grad = None
            tensor.data = self._arrays.view(weights, index)
        self._addresses = [tensor.data_ptr() for tensor in self._shared]
        for index, table in self._tables.items():
            table.attach(functools.partial(self._trainer.gather, index))
        for optimizer in self._native:
            optimizer.optimizer.state.clear()
        offsets = self._arrays.offsets[: self._dense_count]
        bounds = [*offsets, task.floats][: len(self._trained) + 1]
        self._offers = Offers(self._trained, bounds, self._trainer.offer)
        buffers = Buffers(self._arrays.entries[count : len(offsets)], offsets[count:], task.floats)
        self._attached = weights, buffers
        return self._attached

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._trainer.prefetch(
            [(self._index[id(t.weight)], flat_ids(t.info.name, ids).numpy()) for t, ids in lists]
        )

    def take(self, task: Task, optimizer: JobOptimizer, closure: Closure | None) -> None:
        if not optimizer.is_own and any(optimizer.optimizer.state.values()):
            raise UsageError("the optimizer's state is the job's: load it before distribute()")
        self._offers.stop()
        _, views = self._output(task)
        targets, gradients = [], []
        for tensor, gradient in self._gradients(optimizer, closure):
            index = self._index[id(tensor)]
            self._absent[index] = False
            if table := self._tables.get(index):
                ids, rows = table.rows_of(gradient)
                self._trainer.scatter(index, ids.numpy(), rows.numpy())
            elif not self._offers.confirm(index, gradient, views[index]):
                targets.append(views[index])
                gradients.append(gradient.to_dense() if gradient.is_sparse else gradient)
        if gradients:
            with torch.no_grad():
                torch._foreach_copy_(targets, gradients)

    def _gradients(
        self, optimizer: JobOptimizer, closure: Closure | None
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for parameter in optimizer.parameters():
            if (gradient := parameter.grad) is not None:
                yield parameter, gradient
        if notes := self._notes.get(optimizer):
            yield from notes.write(closure)

    def finish(self, task: Task, outcome: Outcome) -> None:
        check_unwritten(self._trainer, self._infos, self._arrays.offsets[: self._dense_count])
        for index, tensor in enumerate(self._shared):
            if tensor.data_ptr() != self._addresses[index]:
                refuse_change(self._infos[index].name)
        assert self._attached
        self._attached[1].store(self._output(task)[0])
        outcome.absent = bytes(self._absent)
        outcome.retract = self._offers.finish()

    def _output(self, task: Task) -> tuple[Bytes, list[torch.Tensor]]:
        if task.output not in self._outputs:
            array = bytes_at(task.output, task.floats)
            views = [self._arrays.view(array, index) for index in range(len(self._trained))]
            self._outputs[task.output] = array, views
        return self._outputs[task.output]

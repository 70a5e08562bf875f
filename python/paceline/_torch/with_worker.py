"""The exchange of a trainer, whose worker takes its gradients and gives it weights."""

import abc
import functools
from collections.abc import Iterator, Sequence

import torch

from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at, refuse_change
from paceline._core.trainer import Ids, LaunchedTrainer, Outcome, Task
from paceline._torch import handles
from paceline._torch.exchange import Clipping
from paceline._torch.groups import Groups
from paceline._torch.ids import host_ids
from paceline._torch.inventory import Entry
from paceline._torch.notes import Notes
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.own_optimizers import OwnOptimizers
from paceline._torch.tables import Table
from paceline._torch.views import Arrays, Buffers

Gradients = list[tuple[int, torch.Tensor]]  # By their parameters' indices.


class WithWorker(abc.ABC):
    """The part of the exchange that is the same for a model on the CPU and on a GPU."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        entries: list[Entry],
        groups: Groups,
        clipping: Clipping,
        device: torch.device,
    ) -> None:
        self._trainer, self._groups = trainer, groups
        self._notes = {
            optimizer: Notes(optimizer, numbers[0], entries, device)
            for optimizer, numbers in groups.run_by_trainers.items()
        }
        notes = [entry for each in self._notes.values() for entry in each.entries]
        entries = sorted(entries + notes, key=lambda entry: entry.info.kind)

        self._infos = [groups.declared_tensor(entry) for entry in entries]
        offsets = trainer.declare(self._infos, groups.now(), *clipping, resident=groups.resident)
        self._arrays = Arrays(entries, offsets)
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}
        self._trained = [entry.tensor for entry in entries if entry.info.kind == Kind.PARAMETER]
        self._shared = [entry.tensor for entry in entries if entry.info.kind < Kind.BUFFER]
        self._tables = {index: entry.table for index, entry in enumerate(entries) if entry.table}
        self._dense_count = len(entries) - len(self._tables)
        self._none_taken = bytes(i.kind not in (Kind.CONSTANT, Kind.BUFFER) for i in self._infos)
        self._own_optimizers = OwnOptimizers(groups.run_by_trainers, self._notes, entries, device)

        self._bounds: list[int] = []  # Where each dense tensor begins, and the last one ends.
        self._buffers: list[Buffers] = []
        self._addresses: list[int] = []
        self._absent = bytearray()

    def initialize(self, task: Task) -> Outcome:
        def array(number: int) -> Bytes:
            return bytes_at(task.output + number * task.floats * FLOAT_BYTES, task.floats)

        updates = [0] * len(self._infos)
        for index, entry in enumerate(self._arrays.entries):
            self._arrays.view(array(0), index).copy_(entry.tensor.detach())
        for optimizer in self._groups.native:
            for parameter, count, state in optimizer.loaded_state():
                index = self._index[id(parameter)]
                if self._is_jobs(optimizer, parameter) and parameter.dtype == torch.float32:
                    updates[index] = count
                    for number, values in enumerate(state, 1):
                        self._arrays.view(array(number), index).copy_(values)
        return Outcome(updates=updates if any(updates) else ())

    def run_own_optimizers(self, task: Task) -> Outcome:
        if task.kind == TaskKind.SAVE:
            return Outcome(data=self._own_optimizers.save())
        if task.kind == TaskKind.LOAD:
            self._own_optimizers.load(task.data)
        else:
            with torch.inference_mode(False):
                self._apply(task)
        return Outcome()

    def follow(self, task: Task) -> None:
        self._attach_once(task)
        self._follow_weights(task)
        for buffers in self._buffers:
            buffers.load(keep=task.kind == TaskKind.PROCEED)
        for table in self._tables.values():
            table.follow()
        self._absent = bytearray(self._none_taken)

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._trainer.prefetch(
            [(self._index[id(t.weight)], host_ids(t.info.name, ids).numpy()) for t, ids in lists]
        )

    def take(self, task: Task, optimizer: JobOptimizer, closure: Closure | None) -> None:
        if optimizer not in self._notes and any(optimizer.optimizer.state.values()):
            raise UsageError("the optimizer's state is the job's: load it before distribute()")
        dense: Gradients = []
        sparse: Gradients = []
        for tensor, gradient in self._gradients(optimizer, closure):
            index = self._index[id(tensor)]
            self._absent[index] = False
            (sparse if index in self._tables else dense).append((index, gradient))
        self._send(task, dense)
        for index, gradient in sparse:
            ids, rows = self._tables[index].rows_of(gradient)
            self._scatter(index, ids.numpy(), rows)

    def finish(self, task: Task, outcome: Outcome) -> None:
        for index, tensor in enumerate(self._shared):
            if tensor.data_ptr() != self._addresses[index]:
                refuse_change(self._infos[index].name)
        for buffers in self._buffers:
            buffers.store(task.output)
        outcome.absent = bytes(self._absent)

    # For the dense tensors.

    @abc.abstractmethod
    def _attach(self, task: Task) -> None:
        """At the first task that has weights: points the model at them, and sets `_buffers`."""

    @abc.abstractmethod
    def _follow_weights(self, task: Task) -> None: ...

    @abc.abstractmethod
    def _send(self, task: Task, gradients: Gradients) -> None: ...

    @abc.abstractmethod
    def _apply(self, task: Task) -> None: ...

    def _gather(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        self._trainer.gather(table, ids, rows.numpy())

    def _scatter(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        self._trainer.scatter(table, ids, rows.numpy())

    def _attach_once(self, task: Task) -> None:
        if self._bounds:
            return
        self._bounds = [*self._arrays.offsets[: self._dense_count], task.floats]
        for index, table in self._tables.items():
            handles.attach(table, functools.partial(self._gather, index))
        for optimizer in self._groups.native:
            for parameter in optimizer.parameters():
                if self._is_jobs(optimizer, parameter):
                    optimizer.optimizer.state.pop(parameter, None)
        for tensor in self._shared:
            tensor.grad = None
        with torch.inference_mode(False):
            self._attach(task)
        self._addresses = [tensor.data_ptr() for tensor in self._shared]

    def _is_jobs(self, optimizer: JobOptimizer, parameter: torch.Tensor) -> bool:
        """Whether Paceline's own kernels update that parameter."""
        return optimizer not in self._notes or self._index[id(parameter)] in self._tables

    def _gradients(
        self, optimizer: JobOptimizer, closure: Closure | None
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for parameter in optimizer.parameters():
            if (gradient := parameter.grad) is not None:
                yield parameter, gradient
        if notes := self._notes.get(optimizer):
            yield from notes.write(closure)

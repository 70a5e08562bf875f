"""The exchange of a trainer, whose worker takes its gradients and gives it weights."""

import abc
import functools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.memory import bytes_at, refuse_change, release_free_memory
from paceline._core.mode import Mode
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch import handles
from paceline._torch.buckets import Gradients
from paceline._torch.final_weights import leave_final_weights
from paceline._torch.groups import Groups
from paceline._torch.held_state import HeldState, State, fetch_state, groups_of
from paceline._torch.ids import host_ids
from paceline._torch.inventory import Entry
from paceline._torch.masters import is_narrow, widen_state
from paceline._torch.notes import Notes
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.own_optimizers import OwnOptimizers
from paceline._torch.parts import Parts
from paceline._torch.roundings import Roundings
from paceline._torch.tables import Table
from paceline._torch.transfer import Transfer
from paceline._torch.views import Arrays, Buffers, write_initial


class WithWorker(abc.ABC):
    """The part of the exchange that is the same for a model on the CPU and on a GPU."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        parts: Parts,
        entries: list[Entry],
        groups: Groups,
        device: torch.device,
        transfer: Transfer,
    ) -> None:
        self._trainer, self._groups, self._transfer = trainer, groups, transfer
        # Trainers that step locally each have an optimizer of their own.
        self._shows_state = (
            not parts.has_first_rules and not Mode.of(trainer.job.spec).steps_locally
        )
        self._states: dict[JobOptimizer, HeldState] = {}
        self._notes = {
            optimizer: Notes(optimizer, numbers[0], entries, device)
            for optimizer, numbers in groups.run_by_trainers.items()
        }
        notes = [entry for each in self._notes.values() for entry in each.entries]
        entries = sorted(entries + notes, key=lambda entry: entry.info.kind)

        self._infos = [groups.declared_tensor(entry) for entry in entries]
        offsets = trainer.declare(
            self._infos, groups.now(), *parts.clipping, resident=groups.resident
        )
        self._arrays = Arrays(entries, offsets)
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}
        self._parameters = {
            optimizer: [(self._index[id(each)], each) for each in optimizer.parameters()]
            for optimizer in parts.optimizers
        }
        self._trained = [entry.tensor for entry in entries if entry.info.kind == Kind.PARAMETER]
        self._shared = [entry.tensor for entry in entries if entry.info.kind < Kind.BUFFER]
        self._tables = {index: entry.table for index, entry in enumerate(entries) if entry.table}
        self._dense_count = len(entries) - len(self._tables)
        self._none_taken = bytes(i.kind not in (Kind.CONSTANT, Kind.BUFFER) for i in self._infos)
        self._own_optimizers = OwnOptimizers(
            groups.run_by_trainers, self._notes, entries, device, is_trusting=parts.has_first_rules
        )

        for optimizer in self._notes:
            widen_state(optimizer.optimizer, filter(is_narrow, self._trained))
        self._bounds: list[int] = []  # Where each dense tensor begins, and the last one ends.
        self._buffers: list[Buffers] = []
        self._addresses: list[int] = []
        self._absent = bytearray()

    def initialize(self, task: Task) -> Outcome:
        loaded = [
            (self._index[id(parameter)], count, state)
            for optimizer in self._groups.native
            for parameter, count, state in optimizer.loaded_state()
            if self._is_jobs(optimizer, parameter) and self._is_trained(parameter)
        ]
        return write_initial(task, self._arrays, loaded)

    def run_own_optimizers(self, task: Task) -> Outcome:
        if task.kind == TaskKind.SAVE:
            return Outcome(saved=self._own_optimizers.save(self._trainer.reserve))
        if task.kind == TaskKind.LOAD:
            self._own_optimizers.load(task.data)
        else:
            with torch.inference_mode(False):
                self._apply(task)
        return Outcome()

    def follow(self, task: Task, weight_so_far: Callable[[], float]) -> None:
        self._attach_once(task)
        self._follow_weights(task)
        self._roundings.refresh()
        self._follow_buffers(task)
        for table in self._tables.values():
            table.follow()
        self._absent = bytearray(self._none_taken)
        if task.kind == TaskKind.COMPUTE:
            self._transfer.begin(task, weight_so_far)

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._trainer.prefetch(
            [(self._index[id(t.weight)], host_ids(t.info.name, ids).numpy()) for t, ids in lists]
        )

    def take(self, task: Task, optimizer: JobOptimizer, closure: Closure | None) -> None:
        if optimizer in self._states:
            self._states[optimizer].check_installed()
        elif optimizer not in self._notes and any(optimizer.optimizer.state.values()):
            raise UsageError("the optimizer's state is the job's: load it before distribute()")
        dense: Gradients = []
        sparse: Gradients = []
        for index, parameter in self._parameters[optimizer]:
            if (gradient := parameter.grad) is not None:
                self._absent[index] = False
                (sparse if index in self._tables else dense).append((index, gradient))
        if notes := self._notes.get(optimizer):
            for tensor, gradient in notes.write(closure):
                index = self._index[id(tensor)]
                self._absent[index] = False
                dense.append((index, gradient))
        self._transfer.send(task, dense)
        for index, gradient in sparse:
            ids, rows = self._tables[index].rows_of(gradient)
            self._transfer.scatter(index, ids.numpy(), rows)

    def finish(self, task: Task, outcome: Outcome) -> None:
        outcome.deferred.append(self._roundings.check_unwritten())
        for index, tensor in enumerate(self._shared):
            if tensor.data_ptr() != self._addresses[index]:
                refuse_change(self._infos[index].name)
        for tensor in self._trained:
            tensor.grad = None
        outcome.absent, outcome.retract = bytes(self._absent), self._transfer.finish(outcome.weight)
        outcome.deferred += [b.store_later(lambda: self._trainer.output) for b in self._buffers]

    def finish_program(self, model: nn.Module) -> None:
        leave_final_weights(self._trainer, model, self._arrays, self._jobs)

    # For the dense tensors.

    @abc.abstractmethod
    def _attach(self, task: Task) -> Sequence[torch.Tensor]:
        """At the first task that has weights: sets `_buffers`, and returns `_shared`'s values."""

    @abc.abstractmethod
    def _follow_weights(self, task: Task) -> None: ...

    @abc.abstractmethod
    def _apply(self, task: Task) -> None: ...

    def _follow_buffers(self, task: Task) -> None:
        for buffers in self._buffers:
            buffers.load(keep=task.kind == TaskKind.PROCEED)

    def _attach_once(self, task: Task) -> None:
        if self._bounds:
            return
        self._jobs = bytes_at(task.weights, task.floats)
        self._bounds = [*self._arrays.offsets[: self._dense_count], task.floats]
        for index, table in self._tables.items():
            handles.attach(table, functools.partial(self._transfer.gather, index))
        for optimizer in self._groups.native:
            self._hand_over_state(optimizer)
        for tensor in self._shared:
            tensor.grad = None
        with torch.inference_mode(False):
            self._point_model_at(self._attach(task))
            self._transfer.attach(self._trained, self._arrays, self._bounds)
        self._addresses = [tensor.data_ptr() for tensor in self._shared]
        release_free_memory()

    def _point_model_at(self, views: Sequence[torch.Tensor]) -> None:
        masters = {}
        for tensor, view in zip(self._shared, views, strict=True):
            if tensor.dtype != view.dtype:
                masters[tensor] = view
            # A tensor that a hook of state_dict() has made may be on another device.
            elif tensor.device == view.device:
                tensor.data = view
        names = {key: self._infos[index].name for key, index in self._index.items()}
        self._roundings = Roundings(masters, names)

    def _hand_over_state(self, optimizer: JobOptimizer) -> None:
        jobs = [p for p in optimizer.parameters() if self._is_jobs(optimizer, p)]
        for parameter in jobs:
            optimizer.optimizer.state.pop(parameter, None)
        if self._shows_state and optimizer not in self._notes:
            indices = {id(p): self._index[id(p)] for p in jobs if self._is_trained(p)}

            def fetch() -> State:
                floats, groups = self._bounds[-1], groups_of(optimizer)
                return fetch_state(self._trainer, self._arrays, floats, indices, groups)

            way_out = "To reset or change it, give distribute() keep={}, or loop over job.steps()"
            self._states[optimizer] = HeldState(optimizer, set(indices), fetch, way_out)

    def _is_trained(self, parameter: torch.Tensor) -> bool:
        return self._infos[self._index[id(parameter)]].kind != Kind.CONSTANT

    def _is_jobs(self, optimizer: JobOptimizer, parameter: torch.Tensor) -> bool:
        """Whether Paceline's own kernels update that parameter."""
        return optimizer not in self._notes or self._index[id(parameter)] in self._tables

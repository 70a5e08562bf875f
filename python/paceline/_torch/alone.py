"""The exchange of a program that no launcher has started."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from paceline._core.library import Kind, TaskKind
from paceline._core.trainer import Outcome, Task
from paceline._torch.exchange import Clipping
from paceline._torch.inventory import Entry
from paceline._torch.lone_rows import LoneRows
from paceline._torch.masters import Masters, set_gradient
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.sparsity import sparse_rows, summed_rows
from paceline._torch.tables import KeyedTable, Table


class _Gradient(NamedTuple):
    values: torch.Tensor
    ids: torch.Tensor | None = None  # The distinct ids of a sparse gradient's rows.

    @classmethod
    def summed(cls, ids: torch.Tensor, rows: torch.Tensor) -> "_Gradient":
        distinct, sums = summed_rows(ids, rows)
        return cls(sums, distinct)


class _Call(NamedTuple):
    """A call of optimizer.step()."""

    optimizer: JobOptimizer
    closure: Closure | None
    gradients: dict[int, _Gradient]  # By their parameters' id().


class Alone:
    """The program's own optimizers take the steps, by a job's rules."""

    def __init__(self, entries: list[Entry], clipping: Clipping, device: torch.device) -> None:
        self._entries = {id(entry.tensor): entry for entry in entries}
        self._buffers = [entry for entry in entries if entry.info.kind == Kind.BUFFER]
        self._keyed = {
            id(e.tensor): LoneRows(e.table) for e in entries if isinstance(e.table, KeyedTable)
        }
        self._clipping, self._device = clipping, device
        self._masters = Masters(e.tensor for e in entries if e.info.kind == Kind.PARAMETER)
        self._calls: list[_Call] = []
        self._before: list[torch.Tensor] = []
        self._in_call = False

    def initialize(self, task: Task) -> Outcome:
        raise AssertionError("a program that runs alone has its weights")

    def run_own_optimizers(self, task: Task) -> Outcome:
        raise AssertionError("a program that runs alone steps at the end of each body")

    def follow(self, task: Task, weight_so_far: Callable[[], float]) -> None:
        if self._in_call:
            self._restore_buffers()
        self._in_call = task.kind == TaskKind.ONCE
        self._calls = []
        self._before = [self._current(entry).detach().clone() for entry in self._buffers]

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        """The rows are here."""

    def take(self, task: Task, optimizer: JobOptimizer, closure: Closure | None) -> None:
        gradients = {}
        for parameter in optimizer.parameters():
            if (gradient := parameter.grad) is None:
                continue
            entry = self._entries[id(parameter)]
            if entry.table:
                taken = _Gradient.summed(*entry.table.rows_of(gradient))
            elif entry.sparse and gradient.is_sparse:
                taken = _Gradient.summed(gradient._indices()[0], gradient._values())
            else:
                taken = _Gradient(gradient.to_dense().to(torch.float32, copy=True))
            gradients[id(parameter)] = taken
        self._calls.append(_Call(optimizer, closure, gradients))

    @torch.no_grad()
    def finish(self, task: Task, outcome: Outcome) -> None:
        gradients = [each.values for call in self._calls for each in call.gradients.values()]
        norm = float(torch.nn.utils.get_total_norm(gradients))
        if outcome.weight == 0 or not math.isfinite(norm):
            outcome.data = task.data
            self._restore_buffers()
        else:
            self._clip(gradients, norm)
            for call in self._calls:
                self._step(task.step, call)
        for rows in self._keyed.values():
            rows.evict(task.step)

    def _clip(self, gradients: list[torch.Tensor], norm: float) -> None:
        for gradient in gradients:
            if self._clipping.norm and norm + 1e-6 > self._clipping.norm:
                gradient.mul_(self._clipping.norm / (norm + 1e-6))
            if self._clipping.value:
                gradient.clamp_(-self._clipping.value, self._clipping.value)

    def _step(self, step: int, call: _Call) -> None:
        with contextlib.ExitStack() as stack:
            for parameter in call.optimizer.parameters():
                values, ids = call.gradients.get(id(parameter), (None, None))
                if ids is None or values is None:
                    set_gradient(parameter, values)
                elif rows := self._keyed.get(id(parameter)):
                    stack.enter_context(rows.exposed(step, call.optimizer.optimizer, ids, values))
                else:
                    parameter.grad = sparse_rows(ids, values, parameter.shape)
            stack.enter_context(self._masters.in_place(call.optimizer.optimizer))
            call.optimizer.step(call.closure, self._device)

    def _restore_buffers(self) -> None:
        for entry, before in zip(self._buffers, self._before, strict=True):
            if self._current(entry).shape == before.shape:
                entry.tensor.data = before
                for module, name in entry.homes:
                    module._buffers[name] = entry.tensor

    @staticmethod
    def _current(entry: Entry) -> torch.Tensor:
        return next((getattr(module, name) for module, name in entry.homes), entry.tensor)

"""Stands in for a Replica in a program that no launcher has started. A pass is one micro-batch."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn

from paceline._core.library import Kind
from paceline._core.trainer import Outcome, Task
from paceline._torch.aside import BufferCopy
from paceline._torch.inventory import Entry
from paceline._torch.lone_rows import LoneRows
from paceline._torch.masters import Masters, is_narrow, set_gradient, widened
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.shared_state import WholeState
from paceline._torch.sparsity import sparse_rows, summed_rows
from paceline._torch.tables import KeyedTable, Table


class LoneReplica:
    def __init__(self, model: nn.Module, entries: list[Entry], device: torch.device) -> None:
        self._model, self._device = model, device
        self._tables = {id(e.tensor): e.table for e in entries if e.table}
        self._keyed = {k: LoneRows(t) for k, t in self._tables.items() if isinstance(t, KeyedTable)}
        self._weights = [e.tensor for e in entries if e.info.kind < Kind.BUFFER]
        self.parameters = [
            entry.tensor
            for entry in entries
            if entry.info.kind != Kind.BUFFER
            and (entry.info.dtype == "float32" or (is_narrow(entry.tensor) and entry.may_train))
        ]
        self.masters = Masters(self.parameters)
        self.held = set(self._tables)
        self.state = WholeState()
        self._passes = 0
        self._gradients: dict[torch.Tensor, torch.Tensor] = {}
        self._rows: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def weights(self) -> list[torch.Tensor]:
        return self._weights

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        """The rows are here."""

    def begin_pass(self) -> None:
        for rows in self._keyed.values():
            rows.evict(self._passes)
        self._passes += 1
        self._buffers = BufferCopy([self._model])

    def begin_micro_batch(self, task: Task, weight_so_far: Callable[[], float] | None) -> None:
        """There is nothing to send early."""

    def room_for(self, task: Task, parameter: torch.Tensor) -> torch.Tensor | None:
        return None

    def send(
        self, task: Task, gradients: Mapping[torch.Tensor, torch.Tensor], outcome: Outcome
    ) -> None:
        self._gradients = {p: widened(g) for p, g in gradients.items() if outcome.weight > 0}
        self._rows = {
            id(parameter): summed_rows(*self._tables[id(parameter)].rows_of(gradient))
            for parameter, gradient in self._gradients.items()
            if id(parameter) in self._tables
        }

    def norm(self) -> float:
        """Of the last pass's gradient."""
        values = [rows for _, rows in self._rows.values()]
        values += [g.to_dense() for p, g in self._gradients.items() if id(p) not in self._tables]
        return float(torch.nn.utils.get_total_norm(values))

    def receive(self, task: Task, *, counts: bool) -> dict[torch.Tensor, torch.Tensor | None]:
        if not counts:
            self._buffers.restore()
        gradients, self._gradients = self._gradients, {}
        return {p: None if id(p) in self.held else g.to_dense() for p, g in gradients.items()}

    def step_held(
        self,
        optimizer: JobOptimizer,
        parameters: Sequence[torch.Tensor],
        scale: float,
        limit: float | None,
    ) -> None:
        """Steps the tables alone, so the gradients of all else are hidden meanwhile."""
        gradients = {parameter: parameter.grad for parameter in optimizer.parameters()}
        with contextlib.ExitStack() as stack:
            for parameter in gradients:
                parameter.grad = None
            for parameter in parameters:
                ids, rows = self._rows[id(parameter)]
                rows = (rows * scale).clamp_(-limit, limit) if limit else rows * scale
                if keyed := self._keyed.get(id(parameter)):
                    stack.enter_context(keyed.exposed(self._passes, optimizer.optimizer, ids, rows))
                else:
                    parameter.grad = sparse_rows(ids, rows, parameter.shape)
            optimizer.step(None, self._device)
        for parameter, gradient in gradients.items():
            set_gradient(parameter, gradient)

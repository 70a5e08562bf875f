"""The exchange of a program that no launcher has started."""

import math

import torch

from paceline._core.library import Kind, TaskKind
from paceline._core.trainer import Outcome, Task
from paceline._torch.exchange import Clipping
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import ServerOptimizer


class Alone:
    """The program's own optimizers take the steps, by the servers' rules."""

    def __init__(self, entries: list[Entry], clipping: Clipping) -> None:
        self._parameters = [entry.tensor for entry in entries if entry.info.kind == Kind.PARAMETER]
        self._buffers = [entry for entry in entries if entry.info.kind == Kind.BUFFER]
        self._clipping = clipping
        self._taken: list[tuple[ServerOptimizer, dict[torch.Tensor, torch.Tensor]]] = []
        self._before: list[torch.Tensor] = []
        self._in_call = False

    def initialize(self, task: Task) -> Outcome:
        raise AssertionError("a program that runs alone has its weights")

    def follow(self, task: Task) -> None:
        if self._in_call:
            self._restore_buffers()
        self._in_call = task.kind == TaskKind.ONCE
        self._taken = []
        self._before = [self._current(entry).detach().clone() for entry in self._buffers]

    def take(self, task: Task, optimizer: ServerOptimizer) -> None:
        gradients = {
            p: p.grad.to_dense().clone() for p in optimizer.parameters() if p.grad is not None
        }
        self._taken.append((optimizer, gradients))

    @torch.no_grad()
    def finish(self, task: Task, outcome: Outcome) -> None:
        gradients = [gradient for _, taken in self._taken for gradient in taken.values()]
        norm = float(torch.nn.utils.get_total_norm(gradients))
        if outcome.weight == 0 or not math.isfinite(norm):
            outcome.data = task.data
            self._restore_buffers()
            return
        for gradient in gradients:
            if self._clipping.norm and norm + 1e-6 > self._clipping.norm:
                gradient.mul_(self._clipping.norm / (norm + 1e-6))
            if self._clipping.value:
                gradient.clamp_(-self._clipping.value, self._clipping.value)
        for optimizer, taken in self._taken:
            for parameter in optimizer.parameters():
                parameter.grad = taken.get(parameter)
            type(optimizer.optimizer).step(optimizer.optimizer)

    def _restore_buffers(self) -> None:
        for entry, before in zip(self._buffers, self._before, strict=True):
            if self._current(entry).shape == before.shape:
                entry.tensor.data = before
                for module, name in entry.homes:
                    module._buffers[name] = entry.tensor

    @staticmethod
    def _current(entry: Entry) -> torch.Tensor:
        return next((getattr(module, name) for module, name in entry.homes), entry.tensor)

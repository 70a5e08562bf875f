"""How a body's gradients become new weights: through the servers, or in this process alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch

from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at, check_unwritten, refuse_change
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch.inventory import Entry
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


class _Arrays:
    """A model's tensors within flat arrays."""

    def __init__(self, entries: Sequence[Entry], offsets: Sequence[int]) -> None:
        self.entries, self.offsets = entries, offsets

    def view(self, array: Bytes, index: int) -> torch.Tensor:
        info, begin = self.entries[index].info, FLOAT_BYTES * self.offsets[index]
        dtype = getattr(torch, info.dtype)
        if not (size := math.prod(info.shape) * dtype.itemsize):
            return torch.empty(info.shape, dtype=dtype)
        return torch.from_numpy(array[begin : begin + size]).view(dtype).view(info.shape)


class _Buffers(_Arrays):
    """The model's buffers, which it may write to, side by side in memory of its own."""

    def __init__(self, entries: Sequence[Entry], offsets: Sequence[int], floats: int) -> None:
        first = offsets[0] if offsets else floats
        super().__init__(entries, [offset - first for offset in offsets])
        self._begin = FLOAT_BYTES * first
        # From PyTorch, which aligns it alike in every trainer.
        self._memory = torch.zeros(FLOAT_BYTES * (floats - first), dtype=torch.uint8).numpy()
        self._views = [self.view(self._memory, index) for index in range(len(entries))]
        for entry, view in zip(entries, self._views, strict=True):
            entry.tensor.data = view
        self._kept: Bytes | None = None

    def load(self, weights: Bytes, *, keep: bool) -> None:
        self._gather()
        if self._kept is not None and not np.array_equal(self._kept, self._memory):
            byte = int(np.argmax(self._kept != self._memory))
            entry = self.entries[
                int(np.searchsorted(self.offsets, byte // FLOAT_BYTES, "right")) - 1
            ]
            raise UsageError(
                f"the buffer {entry.info.name} changed between two loops, where the job cannot keep "
                "that. Change it in the body; to evaluate, call model.eval() or use job.once()"
            )
        self._memory[:] = weights[self._begin :]
        self._kept = self._memory.copy() if keep else None

    def store(self, output: Bytes) -> None:
        self._gather()
        output[self._begin :] = self._memory

    def _gather(self) -> None:
        """Takes in each tensor that a module has put in a buffer's place."""
        for entry, view in zip(self.entries, self._views, strict=True):
            for module, name in entry.homes:
                now = module._buffers.get(name)
                if now is entry.tensor and now.data_ptr() == view.data_ptr():
                    continue
                if now is not None and (now.shape, now.dtype) == (view.shape, view.dtype):
                    view.copy_(now.detach())
                    entry.tensor.data = view
                    module._buffers[name] = entry.tensor
                elif not entry.info.hidden:  # One that is not saved is a cache, which may grow.
                    raise UsageError(
                        f"the buffer {entry.info.name} changed its shape or type: give it its final "
                        "ones before distribute(), or keep it in job.carry"
                    )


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
        self._arrays = _Arrays(entries, trainer.declare(self._infos, groups, *clipping))
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}
        self._shared = [entry.tensor for entry in entries if entry.info.kind != Kind.BUFFER]
        self._none_taken = bytes(info.kind == Kind.PARAMETER for info in self._infos)

        self._attached: tuple[Bytes, _Buffers] | None = None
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

    def _attach(self, task: Task) -> tuple[Bytes, _Buffers]:
        weights, count = bytes_at(task.weights, task.floats), len(self._shared)
        for index, tensor in enumerate(self._shared):
            tensor.grad = None
            tensor.data = self._arrays.view(weights, index)
        self._addresses = [tensor.data_ptr() for tensor in self._shared]
        for optimizer in self._optimizers:
            optimizer.optimizer.state.clear()
        buffers = _Buffers(self._arrays.entries[count:], self._arrays.offsets[count:], task.floats)
        self._attached = weights, buffers
        return self._attached

    def take(self, task: Task, optimizer: ServerOptimizer) -> None:
        if optimizer.optimizer.state:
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


class Alone:
    """The program's own optimizers take the steps, by the servers' rules."""

    def __init__(self, entries: list[Entry], clipping: Clipping) -> None:
        self._parameters = [entry.tensor for entry in entries if entry.info.kind == Kind.PARAMETER]
        self._buffers = [entry for entry in entries if entry.info.kind == Kind.BUFFER]
        self._clipping = clipping
        self._taken: list[tuple[ServerOptimizer, dict[torch.Tensor, torch.Tensor]]] = []
        self._before: list[torch.Tensor] = []

    def initialize(self, task: Task) -> Outcome:
        raise AssertionError("a program that runs alone has its weights")

    def follow(self, task: Task) -> None:
        self._taken = []
        self._before = [self._current(entry).clone() for entry in self._buffers]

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
            for entry, before in zip(self._buffers, self._before, strict=True):
                if (buffer := self._current(entry)).shape == before.shape:
                    buffer.copy_(before)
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

    @staticmethod
    def _current(entry: Entry) -> torch.Tensor:
        return next((getattr(module, name) for module, name in entry.homes), entry.tensor)

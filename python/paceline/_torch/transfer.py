"""How a micro-batch's gradients and rows pass between a trainer and its worker."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from paceline._core import cuda, library
from paceline._core.ahead import RunningAhead
from paceline._core.gpu import Gpu
from paceline._core.memory import bytes_at
from paceline._core.trainer import Ids, LaunchedTrainer, Task
from paceline._torch import copying
from paceline._torch.buckets import Buckets, Foresight, Gradients
from paceline._torch.landing import Landing
from paceline._torch.offers import Offers, Waste
from paceline._torch.stored import has_same_bits
from paceline._torch.views import Arrays

_PACKED_TYPES = {
    getattr(torch, name): library.DTYPES.index(name) for name in ("float32", "float16", "bfloat16")
}


class Transfer(Protocol):
    def attach(
        self, trained: Sequence[torch.Tensor], arrays: Arrays, bounds: Sequence[int]
    ) -> None:
        """Trained tensor i lies from bounds[i] to bounds[i + 1], in floats."""

    def begin(self, task: Task, weight_so_far: Callable[[], float]) -> None:
        """Lets the task's gradients leave during its backward pass."""

    def room_for(self, task: Task, index: int) -> torch.Tensor | None:
        """A tensor that send() does not have to copy, if there is one."""

    def send(self, task: Task, gradients: Gradients, weight: float | None = None) -> None:
        """With the micro-batch's `weight`, if that is final."""

    def finish(self, weight: float) -> bool:
        """Once the gradients are dropped. Returns whether what left early must be retracted."""

    def gather(self, table: int, ids: Ids, rows: torch.Tensor) -> None: ...

    def scatter(self, table: int, ids: Ids, rows: torch.Tensor) -> None: ...


class HostTransfer:
    """Gradients are copied once, to shared memory."""

    def __init__(self, trainer: LaunchedTrainer) -> None:
        self._trainer = trainer
        self._outputs: dict[int, list[torch.Tensor]] = {}

    def attach(
        self, trained: Sequence[torch.Tensor], arrays: Arrays, bounds: Sequence[int]
    ) -> None:
        self._arrays, self._count = arrays, len(trained)
        self._landing = Landing(trained, arrays)
        self._offers = Offers(
            trained, bounds[: self._count + 1], self._trainer.offer, self._landing.has
        )

    def begin(self, task: Task, weight_so_far: Callable[[], float]) -> None:
        self._landing.begin(
            task.output,
            self._output(task),
            lambda: bytes_at(self._trainer.copy_on_write(task.output), task.floats),
        )
        if task.offer:
            self._offers.begin(self._output(task), lambda: self._trainer.weigh(weight_so_far()))

    def room_for(self, task: Task, index: int) -> torch.Tensor | None:
        return self._output(task)[index]

    def send(self, task: Task, gradients: Gradients, weight: float | None = None) -> None:
        self._landing.stop()
        self._offers.stop()
        views = self._output(task)
        targets, sources = [], []
        for index, gradient in gradients:
            if gradient is views[index]:
                continue
            # No version counter sees a write through `.data`.
            has_landed = self._landing.has(index)
            was_copied = has_landed or self._offers.has(index)
            if was_copied and has_same_bits(gradient.float(), views[index]):
                self._offers.confirm(index)
                continue
            if has_landed:
                self._landing.on_changed(index)
            targets.append(views[index])
            sources.append(gradient.to_dense() if gradient.is_sparse else gradient)
        copying.copy(targets, sources, streaming=task.floats > copying.MOST_CACHED_FLOATS)

    def finish(self, weight: float) -> bool:
        retract = self._offers.finish()
        self._landing.finish()
        return retract

    def gather(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        self._trainer.gather(table, ids, rows.numpy())

    def scatter(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        self._trainer.scatter(table, ids, rows.numpy())

    def _output(self, task: Task) -> list[torch.Tensor]:
        if task.output not in self._outputs:
            array = bytes_at(task.output, task.floats)
            self._outputs[task.output] = [self._arrays.view(array, i) for i in range(self._count)]
        return self._outputs[task.output]


class DeviceTransfer:
    """The device library takes the gradients. Those of a `resident` model stay on the device."""

    def __init__(self, trainer: LaunchedTrainer, device: torch.device, *, resident: bool) -> None:
        self.gpu = Gpu(trainer, device.index or 0, functools.partial(cuda.stream, device))
        self.ahead = RunningAhead(trainer)
        self._host, self._device, self._resident = HostTransfer(trainer), device, resident
        self._misweighing, self._weighs = Waste(), resident
        # Of the micro-batch.
        self._weight_so_far: Callable[[], float] | None = None
        self._weighed: float | None = None

    def attach(
        self, trained: Sequence[torch.Tensor], arrays: Arrays, bounds: Sequence[int]
    ) -> None:
        self._buckets = Buckets(trained, self._pack)

    def begin(
        self, task: Task, weight_so_far: Callable[[], float], foresee: Foresight | None = None
    ) -> None:
        self._weight_so_far = weight_so_far if self._weighs else None
        if not self._resident or (task.offer and self._weighs):
            self._buckets.begin(foresee)

    def room_for(self, task: Task, index: int) -> torch.Tensor | None:
        return None

    def send(self, task: Task, gradients: Gradients, weight: float | None = None) -> None:
        if weight is not None and self._resident:
            self._weight_so_far = lambda: weight
        self._buckets.confirm(gradients)
        self._pack(gradients)

    def finish(self, weight: float) -> bool:
        if self._weighed is not None and self._misweighing.is_too_much(self._weighed != weight):
            self._weighs = False
        self._weight_so_far = self._weighed = None
        return self._buckets.finish()

    def gather(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        if rows.device == self._device:
            self.gpu.gather(table, ids, rows.data_ptr())
        else:
            self._host.gather(table, ids, rows)

    def scatter(self, table: int, ids: Ids, rows: torch.Tensor) -> None:
        if rows.device == self._device:
            self.gpu.scatter(table, ids, rows.data_ptr())
        else:
            self._host.scatter(table, ids, rows)

    def _pack(self, gradients: Gradients) -> None:
        if not gradients or not self.ahead.catch_up():
            return
        if self._weight_so_far and self._weighed is None:
            self._weighed = self._weight_so_far()
            self.gpu.weigh(self._weighed)
        # A copy can be freed on return, since whatever gets its memory follows on the same stream.
        dense = [(i, (g.to_dense() if g.is_sparse else g).contiguous()) for i, g in gradients]
        self.gpu.pack([(i, _PACKED_TYPES[g.dtype], g.data_ptr()) for i, g in dense])

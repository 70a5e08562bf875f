"""A model's tensors as views of the job's flat arrays."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from paceline._core import cuda
from paceline._core.errors import UsageError
from paceline._core.gpu import Gpu
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at
from paceline._core.trainer import Outcome, Task
from paceline._torch.inventory import Entry

BLOCK_FLOATS = 4096
_HOST = torch.device("cpu")


class Arrays:
    """A model's tensors within flat arrays."""

    def __init__(self, entries: Sequence[Entry], offsets: Sequence[int]) -> None:
        self.entries, self.offsets = entries, offsets

    def view(self, array: Bytes | torch.Tensor, index: int) -> torch.Tensor:
        """`array` is of bytes."""
        info, begin = self.entries[index].info, FLOAT_BYTES * self.offsets[index]
        dtype = getattr(torch, info.stored_dtype)
        if not (size := math.prod(info.shape) * dtype.itemsize):
            device = array.device if isinstance(array, torch.Tensor) else "cpu"
            return torch.empty(info.shape, dtype=dtype, device=device)
        part = array[begin : begin + size]
        tensor = (
            _with_own_storage(part) if isinstance(part, torch.Tensor) else torch.from_numpy(part)
        )
        return tensor.view(dtype).view(info.shape)

    def end_of(self, index: int) -> int:
        """Of a trained tensor, in floats."""
        return self.offsets[index] + math.prod(self.entries[index].info.shape)

    def whole_blocks(self, count: int) -> int:
        """The floats of the blocks that hold that many of the first tensors, which are trained."""
        return -(-self.end_of(count - 1) // BLOCK_FLOATS) * BLOCK_FLOATS


def _with_own_storage(part: torch.Tensor) -> torch.Tensor:
    """The same memory. torch.compile cannot write to buffers that share a storage, and torch.save()
    would write all of it for each."""
    if part.device.type not in ("cuda", "cpu"):  # DLPack knows no other.
        return part
    return torch.from_dlpack(part)


def write_initial(
    task: Task, arrays: Arrays, loaded: Iterable[tuple[int, int, Sequence[torch.Tensor]]]
) -> Outcome:
    """`loaded` has the index, the count of updates and the state of each tensor that has any."""

    def array(number: int) -> Bytes:
        return bytes_at(task.output + number * task.floats * FLOAT_BYTES, task.floats)

    updates = [0] * len(arrays.entries)
    for index, entry in enumerate(arrays.entries):
        arrays.view(array(0), index).copy_(entry.tensor.detach())
    for index, count, state in loaded:
        updates[index] = count
        for number, values in enumerate(state, 1):
            arrays.view(array(number), index).copy_(values)
    return Outcome(updates=updates if any(updates) else ())


class Buffers(Arrays):
    """The model's buffers, which it may write to, side by side in memory of its own."""

    def __init__(
        self,
        entries: Sequence[Entry],
        bounds: Sequence[int],
        weights: Bytes,
        device: torch.device = _HOST,
    ) -> None:
        """Buffer i lies from bounds[i] to bounds[i + 1] of the job's weights, in floats."""
        super().__init__(entries, [bound - bounds[0] for bound in bounds[:-1]])
        self._begin, self._floats = FLOAT_BYTES * bounds[0], bounds[-1] - bounds[0]
        self.committed = weights[self._begin : FLOAT_BYTES * bounds[-1]]
        # PyTorch allocates the memory, since it aligns it alike in every trainer.
        self.memory = torch.zeros(len(self.committed), dtype=torch.uint8, device=device)
        self._remembered: torch.Tensor | None = None
        self._views = [self.view(self._own_bytes(), index) for index in range(len(entries))]
        self._homes = [home for entry in entries for home in entry.homes]
        placed = [(e.tensor, v) for e, v in zip(entries, self._views, strict=True) for _ in e.homes]
        self._tensors = [tensor for tensor, _ in placed]
        self._addresses = [view.data_ptr() for _, view in placed]
        for entry, view in zip(entries, self._views, strict=True):
            entry.tensor.data = view
        self._kept: Bytes | None = None

    def load(self, *, keep: bool) -> None:
        if not self.entries:
            return
        self._gather()
        if self._kept is not None and not np.array_equal(self._kept, now := self._values()):
            byte = int(np.argmax(self._kept != now))
            entry = self.entries[
                int(np.searchsorted(self.offsets, byte // FLOAT_BYTES, "right")) - 1
            ]
            raise UsageError(
                f"the buffer {entry.info.name} changed between two loops, where the job cannot "
                "keep that. Change it in the body, or give distribute() keep={}; to evaluate, call "
                "model.eval() or use job.once()"
            )
        self._kept = self.committed.copy() if keep else None
        self._write(self.committed if self._kept is None else self._kept)

    def store(self, output: int) -> None:
        """In the flat array at that address."""
        if self.entries:
            self._gather()
            self._read(bytes_at(output + self._begin, self._floats))

    def store_later(self, output: Callable[[], int]) -> Callable[[], None]:
        """Only what it returns asks for the output, and waits for a GPU."""
        return lambda: self.store(output())

    def remember(self) -> None:
        """For revert(). Neither waits for a GPU."""
        if self.entries:
            self._gather()
            self._remembered = self.memory.clone()

    def revert(self) -> None:
        if self._remembered is not None:
            self._gather()
            self.memory.copy_(self._remembered)

    def _own_bytes(self) -> Bytes | torch.Tensor:
        return self.memory.numpy()

    def _read(self, target: Bytes) -> None:
        target[:] = self.memory.numpy()

    def _write(self, source: Bytes) -> None:
        self.memory.numpy()[:] = source

    def _values(self) -> Bytes:
        values = np.empty_like(self.committed)
        self._read(values)
        return values

    def _gather(self) -> None:
        """Takes in each tensor that a module has put in a buffer's place."""
        present = [module._buffers.get(name) for module, name in self._homes]
        if all(map(operator.is_, present, self._tensors)) and self._addresses == [
            tensor.data_ptr() for tensor in self._tensors
        ]:
            return
        replaced = []
        for entry, view in zip(self.entries, self._views, strict=True):
            for module, name in entry.homes:
                now = module._buffers.get(name)
                if now is entry.tensor and now.data_ptr() == view.data_ptr():
                    continue
                if now is not None and now.device != view.device:
                    raise UsageError(
                        f"the buffer {entry.info.name} has moved to {now.device}, but the job "
                        f"needs it on {view.device}. Move a copy.deepcopy(model) instead"
                    )
                if now is not None and (now.shape, now.dtype) == (view.shape, view.dtype):
                    # `now` is copied, as it may be another buffer that gets a new value too.
                    replaced.append((entry.tensor, view, now.detach().clone()))
                    module._buffers[name] = entry.tensor
                elif not entry.info.hidden:  # A hidden buffer is a cache, which may grow.
                    raise UsageError(
                        f"the buffer {entry.info.name} changed its shape or type: give it its "
                        "final ones before distribute(), or keep it in job.carry. Quantization's "
                        "observers get theirs when the model is first run"
                    )
        for tensor, view, value in replaced:
            tensor.data = view.copy_(value)


class DeviceBuffers(Buffers):
    """They cross to and from the device in one copy."""

    def __init__(
        self,
        entries: Sequence[Entry],
        bounds: Sequence[int],
        weights: Bytes,
        gpu: Gpu,
        device: torch.device,
    ) -> None:
        self._gpu = gpu
        super().__init__(entries, bounds, weights, device)

    def store_later(self, output: Callable[[], int]) -> Callable[[], None]:
        if not self.entries:
            return lambda: None
        self._gather()
        now = cuda.Reading(self.memory)
        return lambda: np.copyto(
            bytes_at(output() + self._begin, self._floats), now.values().numpy()
        )

    def _own_bytes(self) -> torch.Tensor:
        return self.memory

    def _read(self, target: Bytes) -> None:
        self._gpu.download(target, self.memory.data_ptr())

    def _write(self, source: Bytes) -> None:
        self._gpu.upload(self.memory.data_ptr(), source)

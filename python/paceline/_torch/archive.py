"""Writes tensors as torch.save() does, straight into the memory that is to keep them."""

from collections.abc import Callable, Sequence

import torch

Reserve = Callable[[int], memoryview]  # Room for so many bytes. It may take back what it gave last.

_RECORD_BYTES = 1 << 10


def on_heap(size: int) -> memoryview:
    return memoryview(bytearray(size))


def archive(
    outline: bytes | torch.Tensor, tensors: Sequence[torch.Tensor], reserve: Reserve
) -> memoryview:
    dense = (each.nbytes for each in tensors if each.layout == torch.strided)
    file = _File(reserve, len(outline) + sum(dense) + _RECORD_BYTES * (len(tensors) + 4))
    torch.save((outline, tensors), file)  # type: ignore[arg-type]
    return file.room[: file.size]


class _File:
    def __init__(self, reserve: Reserve, estimate: int) -> None:
        self._reserve, self.room, self.size = reserve, reserve(estimate), 0

    def write(self, data: memoryview) -> int:
        end = self.size + len(data)
        if end > len(self.room):
            written = bytes(self.room[: self.size])
            self.room = self._reserve(2 * end)
            self.room[: self.size] = written
        self.room[self.size : end], self.size = memoryview(data).cast("B"), end
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

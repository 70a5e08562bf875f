"""Writes tensors as torch.save() does, straight into the memory that is to keep them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from paceline._core import records

Reserve = Callable[[int], memoryview]  # Room for so many bytes. It may take back what it gave last.
# An outline, and its tensors. What reference_to() gives may stand for one.
Contents = tuple[bytes | torch.Tensor, Sequence[Any]]
AsStored = Callable[[torch.Tensor], torch.Tensor]  # Gives what an archive has in a tensor's place.
Records = Mapping[records.Head, memoryview]

THE_REST = records.Head(records.NO_TENSOR, records.OWN_STATE)

_ENTRY_BYTES = 1 << 10


def on_heap(size: int) -> memoryview:
    return memoryview(bytearray(size))


def archive(contents: Contents, reserve: Reserve) -> memoryview:
    file = _File(reserve, _estimate(contents))
    torch.save(contents, file)  # type: ignore[arg-type]
    return file.room[: file.size]


def archive_records(parts: Sequence[tuple[records.Head, Contents]], reserve: Reserve) -> memoryview:
    file = _File(reserve, sum(_estimate(contents) for _, contents in parts))
    for head, contents in parts:
        begin = file.size
        file.write(memoryview(bytes(records.HEAD_BYTES)))
        torch.save(contents, file)  # type: ignore[arg-type]
        size = file.size - begin - records.HEAD_BYTES
        file.write(memoryview(bytes(begin + records.size_for(size) - file.size)))
        records.write_head(file.room[begin:], head, size)
    return file.room[: file.size]


def reference_to(tensor: torch.Tensor, storage: records.Head) -> tuple[Any, ...]:
    """For a tensor whose storage is the record with that head."""
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return tuple(storage), str(tensor.dtype).removeprefix("torch."), layout


def resolved(items: Sequence[Any], found: Records, device: torch.device) -> list[torch.Tensor]:
    """An archive's tensors. Those that it only refers to go to the device."""
    storages: dict[records.Head, torch.UntypedStorage] = {}

    def resolve(head: records.Head, dtype: str, layout: tuple[Any, ...]) -> torch.Tensor:
        if head not in storages:
            values = torch.frombuffer(bytearray(found[head]), dtype=torch.uint8)
            storages[head] = values.to(device, copy=True).untyped_storage()
        tensor = torch.empty(0, dtype=getattr(torch, dtype), device=device)
        return tensor.set_(storages[head], *layout)

    return [resolve(*item) if isinstance(item, tuple) else item for item in items]


def _estimate(contents: Contents) -> int:
    outline, tensors = contents
    dense = (t.nbytes for t in tensors if isinstance(t, torch.Tensor) and t.layout == torch.strided)
    return len(outline) + sum(dense) + _ENTRY_BYTES * (len(tensors) + 4)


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

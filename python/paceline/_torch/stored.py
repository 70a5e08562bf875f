"""A script's state as bytes, from which it is loaded without running any code that they name.

Tensors go through `torch.load(weights_only=True)`. The rest is plain data.
"""

import collections
import ctypes
import dataclasses
import io
import pickle
import random
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from paceline._core import plain_data
from paceline._core.errors import UsageError
from paceline._core.records import Head
from paceline._torch.archive import (
    AsStored,
    Contents,
    Records,
    Reserve,
    archive,
    archive_records,
    on_heap,
    resolved,
)

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_PLAIN = (type(None), bool, int, float, str, bytes)
_PAGE_BYTES = 4096
_FEWEST_CONDENSED_BYTES = 1 << 20

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


@dataclasses.dataclass
class Uncompared:
    """State that is saved and restored, but may differ between trainers, as timings do."""

    value: Any


def alone(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch would save all the storage of a view, such as the dataset behind one sample."""
    tensor = tensor.detach()
    is_part = tensor.layout == torch.strided and tensor.untyped_storage().nbytes() > tensor.nbytes
    return tensor.clone() if is_part else tensor


class Store:
    """The objects that it `refers` to are saved by their number, and not copied."""

    def __init__(self, refers: Sequence[object], device: torch.device) -> None:
        self._refers, self._device = refers, device
        self._numbers = {id(each): number for number, each in enumerate(refers)}

    def save(self, value: object, what: str) -> memoryview:
        return archive(self.outline(value, what), on_heap)

    def save_records(
        self, values: Iterable[tuple[Head, object]], what: str, reserve: Reserve
    ) -> memoryview:
        return archive_records([(head, self.outline(v, what)) for head, v in values], reserve)

    def check(self, value: object, what: str) -> None:
        """Raises the error that `save` would, and copies no tensor."""
        self.outline(value, what)

    def load(self, data: bytes | memoryview, storages: Records | None = None) -> Any:
        outline, tensors = torch.load(io.BytesIO(data), self._place, weights_only=True)
        numbered = [*self._refers, *resolved(tensors, storages or {}, self._device)]

        class Unpickler(plain_data.Unpickler):
            def persistent_load(self, number: int) -> object:
                return numbered[number]

        return Unpickler(io.BytesIO(outline.numpy().tobytes())).load()

    def checksum(self, value: object) -> int:
        """Equal for equal values, whichever of their parts are one object. Needs `check`."""
        return checksum_of(self.leaves(value))

    def leaves(self, value: Any) -> Iterator[object]:
        """Its tensors and plain values. Raises a PicklingError at what cannot be saved."""
        if id(value) in self._numbers:
            yield self._numbers[id(value)]
        elif type(value) in _PLAIN or isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, Uncompared):
            return
        elif isinstance(value, Mapping | list | tuple | collections.deque):
            yield len(value)
            for item in value.items() if isinstance(value, Mapping) else value:
                yield from self.leaves(item)
        elif isinstance(value, set | frozenset):
            yield sorted(map(self.checksum, value))
        elif isinstance(value, types.SimpleNamespace):
            yield from self.leaves(vars(value))
        elif plain_data.is_usual(value):
            yield value
        else:
            yield from self.leaves(plain_data.reduced(value)[1])

    def outline(self, value: object, what: str, as_stored: AsStored = alone) -> Contents:
        numbers, first_tensor = dict(self._numbers), len(self._refers)
        tensors: list[torch.Tensor] = []

        class Pickler(plain_data.Pickler):
            def persistent_id(self, item: object) -> int | None:
                if isinstance(item, torch.Tensor) and id(item) not in numbers:
                    numbers[id(item)] = first_tensor + len(tensors)
                    tensors.append(item)
                return numbers.get(id(item))

        outline = io.BytesIO()
        try:
            Pickler(outline, protocol=5).dump(value)
        except (pickle.PicklingError, RecursionError, TypeError) as error:
            problem = error
        else:
            as_tensor = torch.frombuffer(bytearray(outline.getbuffer()), dtype=torch.uint8)
            return as_tensor, list(map(as_stored, tensors))
        raise UsageError(
            f"{what} cannot be saved: {problem}. It may have tensors, arrays, numbers, strings and "
            "containers of those, or be an object with state_dict() and load_state_dict()"
        )

    def _place(self, storage: Any, location: str) -> Any:
        return place_storage(storage, location, self._device)


def place_storage(storage: Any, location: str, device: torch.device) -> Any:
    """What was on another trainer's GPU goes to this one's. Step counts stay on the host."""
    if location == "cpu":
        return storage
    values = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return values.to(device).untyped_storage()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().to_dense().cpu().contiguous().reshape(-1)
    # A single element counts as contiguous whatever its stride.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def has_same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    first, second = (each.detach().to_dense().cpu().contiguous() for each in (one, other))
    addresses = first.data_ptr(), second.data_ptr()
    return first.nbytes == second.nbytes and (
        addresses[0] == addresses[1] or not _memcmp(*addresses, first.nbytes)
    )


def checksum_of(leaves: Iterable[object]) -> int:
    total = 0
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            total = zlib.crc32(bytes_of(condensed(leaf)).numpy().data, total)
        else:
            total = zlib.crc32(leaf if isinstance(leaf, bytes) else ascii(leaf).encode(), total)
    return total


def condensed(tensor: torch.Tensor) -> torch.Tensor:
    """Of a large tensor on a GPU, only the sum of each page's words comes to the host."""
    if tensor.is_cpu or tensor.layout != torch.strided or tensor.nbytes < _FEWEST_CONDENSED_BYTES:
        return tensor
    flat = tensor.detach().contiguous().reshape(-1).view(torch.uint8)
    flat = flat.clone() if flat.storage_offset() % 8 else flat
    whole = len(flat) // _PAGE_BYTES * _PAGE_BYTES
    sums = flat[:whole].view(torch.int64).view(-1, _PAGE_BYTES // 8).sum(1)
    return torch.cat([sums.view(torch.uint8), flat[whole:]])

"""All that an optimizer remembers, as bytes.

Its state_dict() would not do: loading one casts tensors to their parameter's type, and it lacks
what an optimizer keeps in attributes, such as a counter or another optimizer.
"""

import collections
import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from paceline._core import plain_data, records
from paceline._core.errors import UsageError
from paceline._torch.archive import THE_REST, Contents, Reserve, archive, on_heap, resolved
from paceline._torch.stored import place_storage

_LEAVES = (type(None), int, float, complex, str, bytes, torch.Tensor, np.ndarray, np.generic)
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState)
_ARCHIVE_MAGIC = b"PK"
_SEQUENCES = (list, tuple, set, collections.deque)
# Earlier releases' checkpoints name classes by the modules that they were in then.
_MOVED_MODULES = {"paceline._torch.keeper": "paceline._torch.own_optimizers"}


def is_data(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(is_data, (*value, *value.values())))
    if isinstance(value, _SEQUENCES):
        return all(map(is_data, value))
    return isinstance(value, _LEAVES + _GENERATORS)


def family(optimizer: Optimizer) -> list[Optimizer]:
    """The optimizer, and those that it wraps."""
    found = [optimizer]
    for each in found:
        for value in vars(each).values():
            items = dict.values(value) if isinstance(value, dict) else value
            for item in items if isinstance(value, dict | list | tuple) else [value]:
                if isinstance(item, Optimizer) and item not in found:
                    found.append(item)
    return found


def memory_of(optimizer: Optimizer) -> dict[str, Any]:
    """The attributes that its steps may have changed."""
    return {
        name: value
        for name, value in vars(optimizer).items()
        if name == "state"
        or (
            name not in ("param_groups", "defaults")
            and not name.endswith("_hooks")
            and is_data(value)
        )
    }


def restore_memory(optimizer: Optimizer, memory: dict[str, Any]) -> None:
    # A step may have made attributes that an earlier state does not have.
    for name in memory_of(optimizer).keys() - memory.keys():
        delattr(optimizer, name)
    vars(optimizer).update(memory)


class Snapshots:
    """Parameters and their groups are saved by reference, and other tensors with their strides."""

    def __init__(
        self, optimizers: Sequence[Optimizer], device: torch.device, *, is_trusting: bool
    ) -> None:
        self._optimizers, self._device, self._is_trusting = optimizers, device, is_trusting

    def _place(self, storage: Any, location: str) -> Any:
        return place_storage(storage, location, self._device)

    def _references(self) -> Iterator[object]:
        for optimizer in self._optimizers:
            yield from (optimizer, optimizer.param_groups, *optimizer.param_groups)
            yield from (p for group in optimizer.param_groups for p in group["params"])

    def save(self, value: object, reserve: Reserve = on_heap) -> memoryview:
        return archive(self.outline(value), reserve)

    def outline(self, value: object) -> Contents:
        numbers = {id(each): number for number, each in enumerate(self._references())}
        first_tensor = sum(1 for _ in self._references())
        tensors: list[torch.Tensor] = []

        class Pickler(plain_data.Pickler):
            is_trusting = self._is_trusting

            def persistent_id(self, item: object) -> int | None:
                if isinstance(item, torch.Tensor) and id(item) not in numbers:
                    numbers[id(item)] = first_tensor + len(tensors)
                    tensors.append(item)
                return numbers.get(id(item))

        outline = io.BytesIO()
        try:
            Pickler(outline, protocol=5).dump(value)
        except (pickle.PicklingError, RecursionError, TypeError, AttributeError) as error:
            problem = error
        else:
            return outline.getvalue(), tensors
        raise UsageError(f"an optimizer's state must be tensors and other plain data: {problem}")

    def load(self, data: bytes) -> Any:
        """`data` is an archive or, from a resident model, records: see device_saves.py."""
        is_archive = data[: len(_ARCHIVE_MAGIC)] == _ARCHIVE_MAGIC
        found = {} if is_archive else dict(records.read(memoryview(data)))
        outline, tensors = torch.load(
            io.BytesIO(found.get(THE_REST, data)), self._place, weights_only=not self._is_trusting
        )
        numbered = [*self._references(), *resolved(tensors, found, self._device)]

        class Unpickler(plain_data.Unpickler):
            is_trusting = self._is_trusting

            def persistent_load(self, number: int) -> object:
                return numbered[number]

            def find_class(self, module: str, name: str) -> Any:
                return super().find_class(_MOVED_MODULES.get(module, module), name)

        return Unpickler(io.BytesIO(outline)).load()

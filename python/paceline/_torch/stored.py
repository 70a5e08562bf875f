"""A script's state as bytes, from which it is loaded without running any code that they name.

Tensors go through `torch.load(weights_only=True)`. The rest is a pickle that may name only the
containers and the functions of this file.
"""

import collections
import enum
import inspect
import io
import pathlib
import pickle
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from paceline._core.errors import UsageError

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_PLAIN = (type(None), bool, int, float, str, bytes)
_KINDS: tuple[type, ...] = (
    *(int, float, complex, str, bytearray, list, tuple, dict, set, frozenset, range, slice),
    *(collections.OrderedDict, collections.defaultdict, collections.Counter, collections.deque),
    *(torch.Size, torch.device, pathlib.PosixPath, types.SimpleNamespace),
)
CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _generator(kind: str, detail: str, state: Any) -> object:
    generator: object
    if kind == "numpy":
        known = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}
        generator = np.random.Generator(known[detail]())
    elif kind == "torch":
        generator = torch.Generator(detail)
    else:
        generator = random.Random() if kind == "python" else np.random.RandomState()
    set_generator_state(generator, state)
    return generator


def _array(dtype: str, shape: tuple[int, ...], data: bytes, is_scalar: bool) -> object:
    array = np.frombuffer(data, np.dtype(dtype)).reshape(shape).copy()
    return array[()] if is_scalar else array


def _instance(module: str, name: str, content: Any) -> object:
    """Of a class that the program has imported, made without calling anything of that class."""
    kind: Any = sys.modules[module]
    for part in name.split("."):
        kind = vars(kind)[part]
    if issubclass(kind, enum.Enum):
        return kind[content]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, content)
    instance = object.__new__(kind)
    vars(instance).update(content)
    return instance


_NAMED: dict[tuple[str, str], object] = {
    **{(each.__module__, each.__qualname__): each for each in _KINDS},
    **{(__name__, each.__name__): each for each in (_generator, _array, _instance)},
    **{("torch", name): each for name, each in vars(torch).items() if type(each) is torch.dtype},
}
_NAMED_IDS = set(map(id, _NAMED.values()))


def _reduced(value: Any) -> tuple[Callable[..., object], tuple[Any, ...]]:
    """For what is none of the usual containers."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return _array, (value.dtype.str, value.shape, value.tobytes(), kind is not np.ndarray)
    if isinstance(value, np.random.Generator):
        return _generator, ("numpy", type(value.bit_generator).__name__, generator_state(value))
    if isinstance(value, torch.Generator):
        return _generator, ("torch", value.device.type, generator_state(value))
    if isinstance(value, GENERATORS):
        name = "python" if isinstance(value, random.Random) else "legacy"
        return _generator, (name, "", generator_state(value))
    if not isinstance(value, (*CODE, torch.nn.Module)) and "<locals>" not in kind.__qualname__:
        if isinstance(value, enum.Enum):
            return _instance, (kind.__module__, kind.__qualname__, value.name)
        if isinstance(value, tuple):
            return _instance, (kind.__module__, kind.__qualname__, tuple(value))
        is_plain = inspect.getattr_static(kind, "__new__") is vars(object)["__new__"]
        if is_plain and not hasattr(kind, "__slots__"):
            return _instance, (kind.__module__, kind.__qualname__, vars(value))
    raise pickle.PicklingError(f"it holds a {kind.__qualname__}")


class Store:
    """The objects that it `refers` to are saved by their number, and not copied."""

    def __init__(self, refers: Sequence[object], device: torch.device) -> None:
        self._refers, self._device = refers, device
        self._numbers = {id(each): number for number, each in enumerate(refers)}

    def save(self, value: object, what: str) -> bytes:
        outline, tensors = self._outline(value, what)
        whole = io.BytesIO()
        torch.save((torch.frombuffer(outline, dtype=torch.uint8), tensors), whole)
        return whole.getvalue()

    def check(self, value: object, what: str) -> None:
        """Raises the error that `save` would, and copies no tensor."""
        self._outline(value, what)

    def load(self, data: bytes) -> Any:
        outline, tensors = torch.load(io.BytesIO(data), self._place, weights_only=True)
        numbered = [*self._refers, *tensors]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return numbered[number]

            def find_class(self, module: str, name: str) -> Any:
                if (module, name) not in _NAMED:
                    raise pickle.UnpicklingError(f"the job's state names {module}.{name}")
                return _NAMED[module, name]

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
        elif isinstance(value, Mapping | list | tuple | collections.deque):
            yield len(value)
            for item in value.items() if isinstance(value, Mapping) else value:
                yield from self.leaves(item)
        elif isinstance(value, set | frozenset):
            yield sorted(map(self.checksum, value))
        elif isinstance(value, types.SimpleNamespace):
            yield from self.leaves(vars(value))
        elif type(value) in _KINDS or id(value) in _NAMED_IDS:
            yield value
        else:
            yield from self.leaves(_reduced(value)[1])

    def _outline(self, value: object, what: str) -> tuple[bytearray, list[torch.Tensor]]:
        numbers, first_tensor = dict(self._numbers), len(self._refers)
        tensors: list[torch.Tensor] = []

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: object) -> int | None:
                if isinstance(item, torch.Tensor) and id(item) not in numbers:
                    numbers[id(item)] = first_tensor + len(tensors)
                    tensors.append(item)
                return numbers.get(id(item))

            def reducer_override(self, item: Any) -> Any:
                is_named = type(item) in _KINDS or id(item) in _NAMED_IDS
                return NotImplemented if is_named else _reduced(item)

        outline = io.BytesIO()
        try:
            Pickler(outline, protocol=5).dump(value)
        except (pickle.PicklingError, RecursionError, TypeError) as error:
            problem = error
        else:
            return bytearray(outline.getbuffer()), list(map(_alone, tensors))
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


def checksum_of(leaves: Iterable[object]) -> int:
    total = 0
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            total = zlib.crc32(bytes_of(leaf).numpy().data, total)
        else:
            total = zlib.crc32(leaf if isinstance(leaf, bytes) else ascii(leaf).encode(), total)
    return total


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch would save all the storage of a view, such as the dataset behind one sample."""
    tensor = tensor.detach()
    is_part = tensor.layout == torch.strided and tensor.untyped_storage().nbytes() > tensor.nbytes
    return tensor.clone() if is_part else tensor

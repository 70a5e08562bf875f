"""Pickles that are loaded without running any code that they name.

They may name only the usual containers and the functions of this file. Tensors are left to
subclasses.
"""

import collections
import enum
import importlib
import inspect
import pathlib
import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)

_KINDS: tuple[type, ...] = (
    *(int, float, complex, str, bytearray, list, tuple, dict, set, frozenset, range, slice),
    *(collections.OrderedDict, collections.defaultdict, collections.Counter, collections.deque),
    *(pathlib.PosixPath, types.SimpleNamespace),
)
_TORCH_KINDS = ("Size", "device", "dtype")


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
        generator = importlib.import_module("torch").Generator(detail)
    else:
        generator = random.Random() if kind == "python" else np.random.RandomState()
    set_generator_state(generator, state)
    return generator


def _array(dtype: Any, shape: tuple[int, ...], data: bytes, is_scalar: bool) -> object:
    array = np.frombuffer(data, np.lib.format.descr_to_dtype(dtype)).reshape(shape).copy()
    return array[()] if is_scalar else array


def _instance(module: str, name: str, content: Any) -> object:
    """Of a class that the program has imported, made without calling anything of that class."""
    if module not in sys.modules:
        raise pickle.UnpicklingError(f"the job's state has a {name}: import {module} at the top")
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


_MAKERS: tuple[Callable[..., object], ...] = (*_KINDS, _generator, _array, _instance)
_NAMED = {(each.__module__, each.__qualname__): each for each in _MAKERS}
_NAMED_IDS = set(map(id, _NAMED.values()))


def _is_of_torch(kind: object, *names: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and any(kind is getattr(torch, name) for name in names)


def is_usual(value: object) -> bool:
    """Whether pickle's own way of saving it names only what may be named."""
    return (
        type(value) in _KINDS
        or id(value) in _NAMED_IDS
        or any(_is_of_torch(each, *_TORCH_KINDS) for each in (value, type(value)))
    )


def reduced(value: Any) -> tuple[Callable[..., object], tuple[Any, ...]]:
    """For what is not usual."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        dtype = np.lib.format.dtype_to_descr(value.dtype)
        return _array, (dtype, value.shape, value.tobytes(), isinstance(value, np.generic))
    if isinstance(value, np.random.Generator):
        return _generator, ("numpy", type(value.bit_generator).__name__, generator_state(value))
    if _is_of_torch(kind, "Generator"):
        return _generator, ("torch", value.device.type, generator_state(value))
    if isinstance(value, random.Random | np.random.RandomState):
        name = "python" if isinstance(value, random.Random) else "legacy"
        return _generator, (name, "", generator_state(value))
    is_module = "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
    if not isinstance(value, CODE) and not is_module and "<locals>" not in kind.__qualname__:
        if isinstance(value, enum.Enum):
            return _instance, (kind.__module__, kind.__qualname__, value.name)
        if isinstance(value, tuple):
            return _instance, (kind.__module__, kind.__qualname__, tuple(value))
        is_plain = inspect.getattr_static(kind, "__new__") is vars(object)["__new__"]
        if is_plain and not hasattr(kind, "__slots__"):
            return _instance, (kind.__module__, kind.__qualname__, vars(value))
    raise pickle.PicklingError(f"it holds a {kind.__qualname__}")


class Pickler(pickle.Pickler):
    # Set for a job with `scriptRules: 1`, whose state may be any pickle.
    is_trusting = False

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if self.is_trusting or is_usual(value) else reduced(value)


class Unpickler(pickle.Unpickler):
    is_trusting = False

    def find_class(self, module: str, name: str) -> Any:
        if self.is_trusting:
            return super().find_class(module, name)
        if module == "torch" and is_usual(found := vars(importlib.import_module(module)).get(name)):
            return found
        if (module, name) not in _NAMED:
            raise pickle.UnpicklingError(f"the job's state names {module}.{name}")
        return _NAMED[module, name]

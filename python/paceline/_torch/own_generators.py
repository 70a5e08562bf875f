"""Finds the generators that a dataset keeps for itself, as augmentation libraries do.

The job seeds them for each sample, like the global ones. It looks at attributes, and at the
closures and globals of the script's own functions.
"""

import collections
import contextlib
import functools
import random
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from paceline._core import randomness
from paceline._core.plain_data import generator_state, set_generator_state
from paceline._torch.stored import GENERATORS
from paceline._torch.syntax import is_own_file

_MOST_OBJECTS = 10_000
# A longer container of anything but objects is taken for the data.
_LONGEST_MIXED = 16
_PLAIN = (
    str,
    bytes,
    int,
    float,
    type(None),
    np.ndarray,
    np.generic,
    torch.Tensor,
    types.ModuleType,
)


class OwnGenerator:
    def __init__(self, generator: Any, path: str) -> None:
        self.generator = generator
        self.label = zlib.crc32(path.encode())  # So that no two draw the same numbers.

    def seed(self, seed: int) -> None:
        generator, seed = self.generator, randomness.derived(seed, self.label)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        else:
            generator.seed(seed % 2**32)

    def state(self) -> object:
        return _comparable(generator_state(self.generator))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """The script may draw from it too, and must not see what this trainer has loaded."""
        before = generator_state(self.generator)
        try:
            yield
        finally:
            set_generator_state(self.generator, before)


def find_generators(root: object) -> dict[int, OwnGenerator]:
    """By their ids."""
    known = (np.random.mtrand._rand, random._inst, torch.default_generator)
    seen = {id(each): each for each in (root, *known)}
    found, queue = {}, collections.deque([("", root)])
    while queue and len(seen) < _MOST_OBJECTS:
        path, value = queue.popleft()
        for name, part in _parts_of(value):
            if id(part) in seen or isinstance(part, (*_PLAIN, random.SystemRandom)):
                continue
            seen[id(part)] = part
            if isinstance(part, GENERATORS):
                found[id(part)] = OwnGenerator(part, f"{path}.{name}")
            else:
                queue.append((f"{path}.{name}", part))
    return found


def _parts_of(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        is_data = len(items) > _LONGEST_MIXED and not hasattr(next(iter(items)), "__dict__")
        return () if is_data or len(items) > _MOST_OBJECTS else enumerate(items)
    if isinstance(value, types.FunctionType):
        return _names_in(value) if is_own_file(value.__code__.co_filename) else ()
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [("self", value.__self__), ("function", getattr(value, "__func__", None))]
    if isinstance(value, functools.partial):
        return enumerate((value.func, *value.args, *value.keywords.values()))
    if isinstance(value, type):
        members = [member for kind in value.__mro__ for member in vars(kind).items()]
        members = [(name, getattr(each, "__func__", each)) for name, each in members]
        return [each for each in members if isinstance(each[1], (types.FunctionType, *GENERATORS))]
    return [*getattr(value, "__dict__", {}).items(), ("type", type(value))]


def _names_in(function: types.FunctionType) -> Iterator[tuple[object, object]]:
    yield "defaults", function.__defaults__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has yet to be assigned.
            yield name, cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        yield from ((name, function.__globals__.get(name)) for name in code.co_names)


def _comparable(state: object) -> object:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    if isinstance(state, tuple) and len(state) <= _LONGEST_MIXED:
        return list(map(_comparable, state))
    return np.asarray(state).tobytes() if isinstance(state, np.ndarray | torch.Tensor) else state

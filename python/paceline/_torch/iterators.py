"""Iterators of the script's own, which hold a position that no checkpoint has.

A trainer that starts in the middle of a loop gets only the steps that are left, so every iterator
that was to move with the earlier ones is behind. `enumerate` is moved up. Others are refused.
"""

import ctypes
import gc
import itertools
import operator
import traceback
import types
from collections.abc import Collection, Iterator
from typing import Any

from torch import nn

from paceline._core.errors import UsageError
from paceline._torch.variables import find_variables

_DEEPEST = 4
_COUNTERS = (itertools.count, type(iter(range(0))))
_WAY_OUT = (
    "A trainer that starts later would lack its position. For a count, use step.number, "
    "enumerate() or steps=N. For more data, pair it with each sample in the dataset's __getitem__, "
    "or index it by the step, as in extra[job.step % len(extra)]"
)


def advance_enumerations(steps: int) -> None:
    """Counts so many more in each `enumerate` that is asking the present loop for a step.

    Neither next() nor an attribute would do: the generator in it is running, and its count is
    private. That is the first field of the object, and is read after the item has been fetched.
    """
    for each in _around_the_loop(enumerate):
        count = ctypes.c_ssize_t.from_address(id(each) + object.__basicsize__)
        assert count.value == each.__reduce__()[1][1]
        count.value += steps


class IteratorWatch:
    def __init__(self, model: nn.Module, kept: Collection[object], *, has_outer_body: bool) -> None:
        self._model, self._kept = model, set(map(id, kept))
        # In the one-loop form they count a trainer's micro-batches, which only a print may use.
        self._harmless = () if has_outer_body else _COUNTERS
        self._has_outer_body = has_outer_body
        self._loops = 0
        self._of_the_loop: set[int] = set()  # They give its steps, and rest during its passes.
        self._seen: list[tuple[str, Iterator[Any], object]] = []

    def begin_loop(self) -> None:
        variables = find_variables(self._model, with_iterators=True).values()
        self._of_the_loop = {
            id(it) for _, it, _ in variables if isinstance(it, Iterator) and _is_running(it)
        }
        self._seen = []
        self.look()
        self._loops += 1
        if self._loops.bit_count() > 1:  # The search reads every object, so it gets ever rarer.
            return
        for each in _around_the_loop(zip, itertools.islice):
            others = [part for part in _parts(each) if self._is_watched(part)]
            if others or (self._has_outer_body and isinstance(each, itertools.islice)):
                raise UsageError(f"the job's loop is inside {type(each).__name__}(). {_WAY_OUT}")

    def look(self) -> None:
        for name, iterator, position in self._seen:
            if _position(iterator) != position:
                raise UsageError(f"the job's loop takes items from the iterator {name}. {_WAY_OUT}")
        variables = find_variables(self._model, with_iterators=True).values()
        self._seen = [(n, it, _position(it)) for n, it, _ in variables if self._is_watched(it)]

    def _is_watched(self, value: object) -> bool:
        return (
            isinstance(value, Iterator)
            and not isinstance(value, (itertools.repeat, *self._harmless))
            and id(value) not in self._kept | self._of_the_loop
            and not _is_running(value)
        )


def _around_the_loop(*kinds: type) -> list[Any]:
    return [each for each in gc.get_objects() if type(each) in kinds and _is_running(each)]


def _is_running(iterator: object, depth: int = _DEEPEST) -> bool:
    """Whether it is, or takes its items from, a generator that is waiting for the caller."""
    if isinstance(iterator, types.GeneratorType):
        return iterator.gi_running and _is_on_this_stack(iterator.gi_frame)
    inner = (part for part in _parts(iterator) if isinstance(part, Iterator))
    return depth > 0 and any(_is_running(each, depth - 1) for each in inner)


def _is_on_this_stack(frame: types.FrameType | None) -> bool:
    return any(each is frame for each, _ in traceback.walk_stack(None))


def _position(iterator: Any, depth: int = _DEEPEST) -> object:
    """Something that changes as it moves: its counts, and those of the iterators in it."""
    if isinstance(iterator, itertools.count):
        return repr(iterator)
    parts = _parts(iterator) if depth > 0 else []
    return (
        operator.length_hint(iterator) if hasattr(iterator, "__length_hint__") else None,
        [part for part in parts if type(part) is int],
        [_position(part, depth - 1) for part in parts if isinstance(part, Iterator)],
    )


def _parts(iterator: object) -> list[object]:
    """Its attributes or locals. `zip` holds its iterators in a tuple."""
    if hasattr(iterator, "__dict__"):
        return list(vars(iterator).values())
    parts = gc.get_referents(iterator)
    if type(iterator) in (zip, map):
        return [each for part in parts if type(part) is tuple for each in part]
    return parts

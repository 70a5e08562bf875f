"""Keeps what a script changes as it trains, and has not given to `keep=`.

A trainer that starts late has passed over the steps so far, and so over every `count += 1`. No test
can tell such a counter from a sum that is only printed. So whatever variables differ from what they
were at the first loop are saved, and restored. Nothing is watched from step to step.
"""

import copy
import pickle
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._torch import kept
from paceline._torch.stored import GENERATORS, Store
from paceline._torch.variables import Variable, define, find_variables

# Anything larger is taken for the data.
_MOST_LEAVES = 100_000
_MOST_MODELS, _SPARE_BYTES = 4, 16 << 20
# Those of each loop's end are recorded with it.
_MOST_NUMBERS = 64
# A first state of up to this size is copied, so that what a replay does to it can be undone.
_MOST_UNDONE_BYTES = 64 << 10

_NUMBERS = (bool, int, float, type(None))


class _Seen(NamedTuple):
    value: object  # Holding it keeps its id from being used again.
    checksum: int | None
    state: bytes | None


class Unkept:
    def __init__(self, model: nn.Module, store: Store, known: Iterable[object]) -> None:
        """For the start of the first loop. The job saves the `known` objects in any case."""
        self._model, self._store = model, store
        self._roots = [model, *known]
        self._known = {id(each) for each in (*self._roots, *model.modules())}
        self._most_bytes = _SPARE_BYTES + _MOST_MODELS * sum(p.nbytes for p in model.parameters())
        self._per_micro_batch: set[str] = set()  # Set by the inner loop, so each trainer's own.
        variables = self._variables()
        shared = self._addresses(variables)
        self._first = {key: self._see(each.value, shared) for key, each in variables.items()}
        self._first_numbers = self._numbers()
        self._made_in_a_loop: set[str] = set()
        self._at_loop_start: dict[str, object] = {}

    def begin_loop(self) -> None:
        variables = self._variables().items()
        self._at_loop_start = {
            k: each.value for k, each in variables if kept.is_stateful(each.value)
        }

    def look(self) -> dict[str, object]:
        return {key: each.value for key, each in self._variables().items()}

    def leave_out_changes(self, before: Mapping[str, object]) -> None:
        """After a micro-batch, with what `look` saw before it."""
        self._per_micro_batch |= {
            key for key, now in self.look().items() if key not in before or before[key] is not now
        }

    def save(self) -> dict[str, Any]:
        variables = self._variables()
        shared = self._addresses(variables)
        changed, unchanged = {}, []
        for key, (name, value, _) in variables.items():
            first = self._first.get(key)
            checksum = self._checksum(value, shared)
            if checksum is None:
                continue
            if first and first.checksum == checksum:
                unchanged.append(key)
            elif kept.is_stateful(value):
                if self._at_loop_start.get(key) is not value:
                    self._check_can_be_made(name, value)
                    self._made_in_a_loop.add(key)
                changed[key] = (key not in self._made_in_a_loop, True, kept.state_of(value))
            elif first and first.value is value:
                changed[key] = (True, False, kept.state_of(value))
            elif not any(kept.stateful_parts(value)):
                changed[key] = (False, False, value)
        return {"changed": changed, "unchanged": unchanged}

    def restore(self, saved: Mapping[str, Any]) -> None:
        variables = self._variables()
        shared = self._addresses(variables)
        for key in variables.keys() & self._first.keys() & set(saved["unchanged"]):
            self._undo(variables[key], self._first[key], shared)
        for key, (in_place, is_stateful, state) in saved["changed"].items():
            variable, value = variables.get(key), state
            if in_place and variable:
                kept.restore(variable.value, state, shared)
                continue
            if in_place:
                continue
            if is_stateful:
                kept.restore(value := copy.deepcopy(self._model), state)
                self._made_in_a_loop.add(key)
            if variable:
                variable.assign(value)
            else:
                define(key, value)

    def numbers(self) -> dict[str, object]:
        """Those that have changed. A replay needs them to go the same way between the loops."""
        changed = [
            (key, now)
            for key, now in self._numbers().items()
            if key not in self._first_numbers or self._first_numbers[key] != now
        ]
        return dict(changed[:_MOST_NUMBERS])

    def restore_numbers(self, numbers: Mapping[str, object]) -> None:
        variables = find_variables(self._model)
        if len(numbers) < _MOST_NUMBERS:  # So the others had their first values.
            undone = self.numbers().keys() & self._first_numbers.keys()
            numbers = {key: self._first_numbers[key] for key in undone} | dict(numbers)
        for key, number in numbers.items():
            home, _, entry = key.partition("\0")
            if not entry:
                variables[key].assign(number) if key in variables else define(key, number)
            elif home in variables and isinstance(variables[home].value, MutableMapping):
                variables[home].value[entry] = number

    def _see(self, value: object, shared: Collection[int]) -> _Seen:
        if (checksum := self._checksum(value, shared, _MOST_UNDONE_BYTES)) is None:
            return _Seen(value, self._checksum(value, shared), None)
        state = (
            bytes(self._store.save(kept.state_of(value), "")) if kept.is_restorable(value) else None
        )
        return _Seen(value, checksum, state)

    def _undo(self, variable: Variable, first: _Seen, shared: Collection[int]) -> None:
        """What lies between loops is replayed at the first weights, and may go another way."""
        if self._checksum(variable.value, shared) == first.checksum:
            return
        variable.assign(first.value)
        if first.state is not None:
            kept.restore(first.value, self._store.load(first.state), shared)
        elif self._checksum(first.value, shared) != first.checksum:
            raise UsageError(
                f"this trainer has changed {variable.name} on its way to the job's step, and the "
                "others have not. Give it to keep=, and measure between loops with job.evaluate()"
            )

    def _numbers(self) -> dict[str, object]:
        """Those in variables, and in the dicts that variables hold."""
        numbers: dict[str, object] = {}
        for key, (_, value, _) in find_variables(self._model).items():
            if type(value) in _NUMBERS and key not in self._per_micro_batch:
                numbers[key] = value
            elif isinstance(value, dict) and len(value) <= _MOST_NUMBERS:
                entries = ((k, v) for k, v in value.items() if isinstance(k, str) and k)
                numbers |= {f"{key}\0{k}": v for k, v in entries if type(v) in _NUMBERS}
        return numbers

    def _variables(self) -> dict[str, Variable]:
        return {
            key: each
            for key, each in find_variables(self._model).items()
            if id(each.value) not in self._known and key not in self._per_micro_batch
        }

    def _addresses(self, variables: Mapping[str, Variable]) -> set[int]:
        """Of the tensors that are restored with a module."""
        others = (each.value for each in variables.values())
        modules = [each for each in (*self._roots, *others) if isinstance(each, nn.Module)]
        return {
            tensor.data_ptr()
            for module in modules
            for tensor in (*module.parameters(), *module.buffers())
            if type(tensor) in (torch.Tensor, nn.Parameter)
        }

    def _checksum(self, value: object, shared: Collection[int], most_bytes: int = 0) -> int | None:
        """None for what is not to be saved: data, a view of a module, or what cannot be."""
        is_stateful = kept.is_stateful(value)
        is_container = isinstance(value, (Mapping, list, tuple, *GENERATORS))
        is_object = hasattr(value, "__dict__") and not isinstance(value, torch.Tensor)
        if is_object and not is_stateful and not is_container:
            return None
        if isinstance(value, Mapping | list | tuple) and len(value) > _MOST_LEAVES:
            return None
        try:
            state = kept.state_of(value)
            tensors, size = [], 0
            for count, leaf in enumerate(self._store.leaves(state)):
                if isinstance(leaf, torch.Tensor):
                    if type(leaf) not in (torch.Tensor, nn.Parameter):
                        return None
                    tensors.append(leaf)
                    size += leaf.numel() * leaf.itemsize
                elif isinstance(leaf, str | bytes):
                    size += len(leaf)
                if count > _MOST_LEAVES or size > (most_bytes or self._most_bytes):
                    return None
            views = [t for t in tensors if not t.is_sparse and t.data_ptr() in shared]
            if isinstance(value, nn.Module) and not tensors:
                return None
            if not is_stateful and tensors and len(views) == len(tensors):
                return None
            self._store.check(state, "")
            return self._store.checksum(state)
        except (pickle.PicklingError, RecursionError, TypeError, UsageError):
            return None

    def _check_can_be_made(self, name: str, value: object) -> None:
        if type(value) is type(self._model):
            return
        way_out = (
            "make it before the first loop, or between two"
            if not isinstance(value, nn.Module)
            else f'make it before distribute(..., keep={{"{name}": {name}}}), and copy into it'
        )
        raise UsageError(
            f"the loop over job.steps() makes {name}, a {type(value).__name__}, which a trainer "
            f"that starts later would lack: {way_out}"
        )

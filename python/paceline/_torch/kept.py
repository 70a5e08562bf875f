"""Reads and restores what a script keeps: tensors, containers, generators, and objects that have a
`state_dict`. The script goes on using its own objects, so each is restored in place."""

import collections
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from paceline._core import plain_data
from paceline._core.errors import UsageError
from paceline._torch import snapshots, stored
from paceline._torch.devices import HOST

_MUTABLE = (MutableMapping, list, set, collections.deque, torch.Tensor, np.ndarray)


def is_stateful(value: object) -> bool:
    return not isinstance(value, type) and all(
        callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict")
    )


def is_restorable(value: object) -> bool:
    return is_stateful(value) or isinstance(value, (*_MUTABLE, *stored.GENERATORS))


def checked(keep: Mapping[str, object]) -> dict[str, object]:
    """The argument of `distribute`, if all of it can be saved and restored."""
    if not isinstance(keep, Mapping) or not all(isinstance(name, str) for name in keep):
        raise UsageError('keep= takes a dict with a name for each thing, as in keep={"ema": ema}')
    for name, value in keep.items():
        if not is_restorable(value):
            raise UsageError(
                f"keep[{name!r}] is a {type(value).__name__}, which the job could not change in "
                f'place. Put numbers and strings in a dict, as in state = {{"{name}": ...}} and '
                'keep={"state": state}, and give a class state_dict() and load_state_dict()'
            )
        stored.Store([], HOST).check(state_of(value), f"keep[{name!r}]")
    return dict(keep)


def state_of(value: Any) -> Any:
    if isinstance(value, Optimizer):
        return optimizer_state(value)
    if isinstance(value, nn.Module):
        # Buffers that are not persistent change as any others do.
        return value.state_dict(), dict(value.named_buffers())
    if is_stateful(value):
        return value.state_dict()
    if isinstance(value, stored.GENERATORS):
        return plain_data.generator_state(value)
    if isinstance(value, MutableMapping):
        return {key: _inner_state(item) for key, item in value.items()}
    return list(map(_inner_state, value)) if isinstance(value, list) else value


def _inner_state(item: Any) -> Any:
    return state_of(item) if is_stateful(item) or type(item) in (dict, list) else item


def restore(value: Any, state: Any, untouchable: Collection[int] = ()) -> None:
    """No tensor is written to whose address is among the `untouchable`: it is replaced."""
    if isinstance(value, Optimizer):
        _restore_optimizer(value, state)
    elif isinstance(value, nn.Module):
        persistent, buffers = state
        value.load_state_dict(persistent)
        for name in buffers.keys() - persistent.keys():
            path, _, attribute = name.rpartition(".")
            setattr(value.get_submodule(path), attribute, buffers[name])
    elif is_stateful(value):
        value.load_state_dict(state)
    elif isinstance(value, stored.GENERATORS):
        plain_data.set_generator_state(value, state)
    elif isinstance(value, torch.Tensor):
        value.data = value.data.copy_(state) if _is_alike(value, state) else state
    elif isinstance(value, np.ndarray):
        value[...] = state
    elif isinstance(value, MutableMapping):
        items = {key: _restored(value.get(key), item, untouchable) for key, item in state.items()}
        value.clear()
        for key, item in items.items():
            value[key] = item
    elif isinstance(value, list):
        before = value if len(value) == len(state) else [None] * len(state)
        value[:] = [_restored(*pair, untouchable) for pair in zip(before, state, strict=True)]
    else:
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(state)


def _restored(item: Any, state: Any, untouchable: Collection[int]) -> Any:
    """What a container is to hold. Its present item stays if it can, since others may hold it."""
    if isinstance(item, torch.Tensor):
        stays = _is_alike(item, state) and item._base is None and item.data_ptr() not in untouchable
    else:
        stays = is_stateful(item) or (type(item) is type(state) and type(item) in (dict, list))
    if not stays:
        return state
    restore(item, state, untouchable)
    return item


def _is_alike(tensor: torch.Tensor, other: object) -> bool:
    return isinstance(other, torch.Tensor) and all(
        getattr(tensor, name) == getattr(other, name) for name in ("shape", "dtype", "layout")
    )


def stateful_parts(value: object) -> Iterator[Any]:
    """The objects with a `state_dict` that `state_of` reads."""
    if is_stateful(value):
        yield value
    elif isinstance(value, Mapping | list):
        items: Iterable[object] = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from stateful_parts(item)


# An optimizer's own state_dict() would not do: see snapshots.py. Nor can it add a parameter group.


def optimizer_state(optimizer: Optimizer, without: Collection[int] = ()) -> list[Any]:
    """It leaves out the state of the parameters whose id() is given."""

    def per_parameter(each: Optimizer) -> dict[Any, Any]:
        # The job may have put a dict of its own in the place of `state`.
        items = (item for item in dict.items(each.state) if id(item[0]) not in without)
        return collections.defaultdict(dict, items)

    return [
        (
            [
                # load_state_dict() changes the order of the keys.
                {k: group[k] for k in sorted(group, key=str) if snapshots.is_data(group[k])}
                for group in each.param_groups
            ],
            snapshots.memory_of(each) | {"state": per_parameter(each)},
        )
        for each in snapshots.family(optimizer)
    ]


def _restore_optimizer(optimizer: Optimizer, state: list[Any]) -> None:
    for each, (groups, memory) in zip(snapshots.family(optimizer), state, strict=True):
        del each.param_groups[len(groups) :]
        each.param_groups.extend({} for _ in groups[len(each.param_groups) :])
        for group, saved in zip(each.param_groups, groups, strict=True):
            group.update(saved)
        snapshots.restore_memory(each, memory)

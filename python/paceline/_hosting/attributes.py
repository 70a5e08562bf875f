"""The attributes of objects that have no `state_dict`, such as callbacks."""

import collections
import copy
import enum
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._torch import kept
from paceline._torch.attributes import MODULES_OWN
from paceline._torch.stored import GENERATORS

_LEAVES = (
    *(type(None), int, float, str, bytes, enum.Enum, pathlib.PosixPath),
    *(torch.Tensor, np.generic, *GENERATORS),
)
_MUTABLE = (list, dict, set, collections.deque)
_MOST_OPENED_ITEMS = 64  # A larger dict is taken for a table, and not for a home of lists.


def is_plain(value: object) -> bool:
    if type(value) in (dict, collections.OrderedDict, collections.defaultdict, collections.Counter):
        assert isinstance(value, dict)
        makes_plain = getattr(value, "default_factory", None) in (None, int, float, list, dict)
        return makes_plain and all(map(is_plain, value.items()))
    if type(value) in (list, tuple, set, collections.deque):
        return all(map(is_plain, value))  # type: ignore[call-overload]
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, _LEAVES) and "<locals>" not in type(value).__qualname__


def state_of(home: object, model: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its plain attributes, and the states of its own modules, such as an averaged model."""
    models = set(map(id, model.parameters()))
    modules = {
        name: kept.state_of(value)
        for name, value in vars(home).items()
        if isinstance(value, nn.Module) and models.isdisjoint(map(id, value.parameters()))
    }
    return {name: value for name, value in vars(home).items() if is_plain(value)}, modules


def restore(home: object, state: tuple[Mapping[str, Any], Mapping[str, Any]]) -> None:
    (plain, modules), values = state, vars(home)
    for name, saved in plain.items():
        # The script may hold a container too, or a tensor may be on this trainer's own device.
        if type(values.get(name)) is type(saved) and isinstance(saved, _MUTABLE):
            _refill(values[name], copy.copy(saved))
        else:
            values[name] = saved
    for name, saved in modules.items():
        if not isinstance(values.get(name), nn.Module):
            raise UsageError(
                f"{type(home).__name__} makes the module {name} as it trains, so a trainer that "
                "starts later lacks it. Make it before training begins, and copy into it"
            )
        kept.restore(values[name], saved)


class Snapshot:
    """Which values an object's attributes have, and which items are in their containers."""

    def __init__(self, home: object) -> None:
        self._home, self.values = vars(home), dict(vars(home))
        self.items = {path: (each, copy.copy(each)) for path, each in containers_of(home)}
        tensors = {name: each for name, each in self.values.items() if type(each) is torch.Tensor}
        self._versions = {name: _version_of(each) for name, each in tensors.items()}
        self._scalars = {
            name: each.detach().clone() for name, each in tensors.items() if not each.dim()
        }

    def is_written(self, name: str) -> bool:
        """Whether the attribute had a tensor that has been changed in place."""
        return name in self._versions and _version_of(self.values[name]) != self._versions[name]

    def has_dict_changed(self) -> bool:
        """A list that is new in one does not count."""
        return any(
            item is not items.get(key) and not isinstance(item, list)
            for container, items in self.items.values()
            if isinstance(container, dict)
            for key, item in container.items()
        )

    def take_back(self, name: str) -> tuple[Any, Any]:
        """Gives a number its value again. Returns that, and the value that it had come to."""
        now = self._home.pop(name)
        now = now.detach().clone() if torch.is_tensor(now) else now
        if name in self.values:
            self._home[name] = self._scalars[name] if self.is_written(name) else self.values[name]
        return self._home.get(name), now

    def restore(self) -> None:
        for name in self._home.keys() - self.values.keys():
            del self._home[name]
        self._home.update(self.values)
        self._home.update(
            {k: each.clone() for k, each in self._scalars.items() if self.is_written(k)}
        )
        for container, items in self.items.values():
            _refill(container, items)


def containers_of(home: object) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each with its path: an attribute's name, and then a key if it is inside a dict."""
    for name, value in vars(home).items():
        if not isinstance(value, _MUTABLE) or name in MODULES_OWN:
            continue
        if not isinstance(value, dict):
            yield (name,), value
        elif len(value) <= _MOST_OPENED_ITEMS:
            yield (name,), value
            yield from (((name, k), item) for k, item in value.items() if isinstance(item, list))


def _refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)

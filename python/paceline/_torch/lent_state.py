"""An optimizer's `state`, when workers share that out. A script that looks at it borrows it whole.

It is then the script's to read and to change, until the next step hands it back.
"""

import collections
import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from torch.optim import Optimizer

from paceline._torch.held_state import State

_USES = (
    *("__contains__", "__delitem__", "__eq__", "__getitem__", "__ior__", "__iter__", "__len__"),
    *("__ne__", "__repr__", "__reversed__", "__setitem__", "clear", "get", "items", "keys", "pop"),
    *("popitem", "setdefault", "update", "values"),
)


class LentState(collections.defaultdict[Any, dict[str, Any]]):
    def __init__(self, optimizer: Optimizer, jobs: Collection[int], fetch: Callable[[], State]):
        """`jobs` has the id() of each parameter whose state the job has. It begins as borrowed."""
        super().__init__(dict)
        self._optimizer, self._jobs, self._fetch = optimizer, jobs, fetch
        self._has_all = True

    @property
    def is_borrowed(self) -> bool:
        """It also is if the script has put another in its place, as load_state_dict() does."""
        return self._has_all or self._optimizer.state is not self

    def borrow(self) -> None:
        if not self.is_borrowed:
            dict.update(self, self._fetch())
            self._has_all = True

    def hand_back(self) -> State:
        """Returns the job's part of what it has, and keeps the rest."""
        entries = list(dict.items(self._optimizer.state))
        dict.clear(self)
        dict.update(self, ((key, value) for key, value in entries if id(key) not in self._jobs))
        self._optimizer.state, self._has_all = self, False
        return {key: value for key, value in entries if id(key) in self._jobs}

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """For a step of only the parameters whose state is here."""
        before, self._has_all = self._has_all, True
        try:
            yield
        finally:
            self._has_all = before

    def copy(self) -> Any:
        return collections.defaultdict(dict, self.items())

    __copy__ = copy

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.copy().__reduce__()  # type: ignore[no-any-return]


def _borrowing(name: str) -> Callable[..., Any]:
    def use(self: LentState, *arguments: Any, **keywords: Any) -> Any:
        self.borrow()
        return getattr(collections.defaultdict, name)(self, *arguments, **keywords)

    return use


for _name in _USES:
    setattr(LentState, _name, _borrowing(_name))


@contextlib.contextmanager
def only_with(optimizer: Optimizer, is_shown: Callable[[Any], bool]) -> Iterator[None]:
    """Hides the optimizer's other parameters from it."""
    groups = [(group, group["params"]) for group in optimizer.param_groups]
    for group, parameters in groups:
        group["params"] = list(filter(is_shown, parameters))
    try:
        yield
    finally:
        for group, parameters in groups:
            group["params"] = parameters

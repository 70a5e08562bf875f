"""The logging and saving that only the chief does, and that must not die with it.

A chief may die in an outer body whose step stands. The others learn of it during the next pass,
when the weights are still that step's. So every trainer notes each chore until that pass is over,
and one that finds itself the chief does those that it has only noted.
"""

from collections.abc import Callable, Mapping
from typing import Any

Chore = tuple[str, tuple[Any, ...]]


class Chores:
    def __init__(self, doers: Mapping[str, Callable[..., None]]) -> None:
        self._doers = doers
        self.undone: list[Chore] = []  # By this trainer. They are plain data, and are kept.

    def note(self, name: str, *arguments: Any) -> None:
        self.undone.append((name, arguments))

    def has(self, name: str) -> bool:
        return any(each == name for each, _ in self.undone)

    def do(self) -> None:
        undone, self.undone = self.undone, []
        for name, arguments in undone:
            self._doers[name](*arguments)

"""The places where a Trainer reaches into its library."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

from paceline._core.errors import UsageError


@contextlib.contextmanager
def replaced(home: object, **attributes: object) -> Iterator[None]:
    """Sets attributes of one object for a while. They may hide methods of its class."""
    values = vars(home)
    before = {name: values[name] for name in attributes if name in values}
    values.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del values[name]
        values.update(before)


def require(library: str, supported: str, root: object, paths: Iterable[str]) -> None:
    """Refuses a release of the library that lacks one of those dotted names."""
    for path in paths:
        *homes, name = path.split(".")
        home = functools.reduce(lambda each, part: getattr(each, part, None), homes, root)
        if name not in dir(home):
            raise UsageError(
                f"{library} has no {path}, which Paceline needs. It supports {supported}"
            )

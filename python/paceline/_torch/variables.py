"""The variables of a script, which it has not told the job about.

They are the locals and globals of its own functions that are running, the attributes of its own
objects among those, and the plain attributes of every module. Installed packages are left out.
"""

import argparse
import ctypes
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer

from paceline._core.plain_data import CODE
from paceline._torch.lent_state import LentState
from paceline._torch.syntax import is_own_file, own_frames

_DEEPEST_ATTRIBUTE = 2
_NO_VARIABLES = (*CODE, LentState)
_MODULES_OWN = vars(nn.Module()).keys() - {"training"}


class Variable(NamedTuple):
    name: str  # As the script would write it.
    value: Any
    assign: Callable[[object], None]


def find_variables(model: nn.Module, *, with_iterators: bool = False) -> dict[str, Variable]:
    """By keys that are the same in every trainer which is at the same place of the script."""
    # Holding on to an iterator could keep a `break` from closing its loop.
    left_out = _NO_VARIABLES if with_iterators else (*_NO_VARIABLES, Iterator)
    found: dict[str, Variable] = {}
    opened: set[int] = set()

    def add(scope: str, variable: Variable, depth: int) -> None:
        name, value, _ = variable
        if isinstance(value, left_out) or name.startswith("__"):
            return
        found[f"{scope}:{name}"] = variable
        if id(value) not in opened and (depth < _DEEPEST_ATTRIBUTE or isinstance(value, nn.Module)):
            opened.add(id(value))
            for attribute in _attributes(name, value):
                add(scope, attribute, depth + 1)

    opened.add(id(model))
    for attribute in _attributes("model", model):
        add("", attribute, 1)
    for frame in reversed(list(own_frames())):
        if id(frame.f_globals) not in opened:
            opened.add(id(frame.f_globals))
            for name, value in list(frame.f_globals.items()):
                assign = functools.partial(frame.f_globals.__setitem__, name)
                add(frame.f_globals.get("__name__", ""), Variable(name, value, assign), 0)
        for name, value in list(frame.f_locals.items()) if _is_function(frame) else ():
            assign = functools.partial(_assign_local, frame, name)
            add(frame.f_code.co_qualname, Variable(name, value, assign), 0)
    return found


def define(key: str, value: object) -> None:
    """Assigns to a variable that has no value yet, if its function or module is running."""
    scope, _, name = key.partition(":")
    for frame in own_frames():
        code = frame.f_code
        if code.co_qualname == scope and name in (*code.co_varnames, *code.co_cellvars):
            _assign_local(frame, name, value)
        elif frame.f_globals.get("__name__") == scope and name.isidentifier():
            frame.f_globals[name] = value


def _is_function(frame: types.FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def _assign_local(frame: types.FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # Until then, `f_locals` is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _is_own_object(value: object) -> bool:
    """Whether it is only a home for variables."""
    module = sys.modules.get(type(value).__module__)
    path = getattr(module, "__dict__", {}).get("__file__")
    is_own = is_own_file(path) if path else type(value).__module__ == "__main__"
    is_bag = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    return (is_own or is_bag) and hasattr(value, "__dict__")


def _attributes(name: str, value: object) -> Iterator[Variable]:
    if isinstance(value, nn.Module):
        homes: list[tuple[str, object]] = list(value.named_modules(prefix=name))
    else:
        homes = [(name, value)] if _is_own_object(value) else []
    for path, home in homes:
        for attribute, item in list(vars(home).items()):
            is_saved = isinstance(home, Optimizer) and attribute == "state"
            if not is_saved and not (isinstance(home, nn.Module) and attribute in _MODULES_OWN):
                assign = functools.partial(vars(home).__setitem__, attribute)
                yield Variable(f"{path}.{attribute}", item, assign)

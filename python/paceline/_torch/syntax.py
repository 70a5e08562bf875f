"""The statements that a script's frames are at, for the refusals that must come before they run."""

import ast
import functools
import linecache
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple

from paceline._core.sources import is_programs

_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Place(NamedTuple):
    statement: ast.stmt
    # What its function may run after it, which includes the loops that it is in.
    rest: list[ast.stmt]


def own_frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if is_own_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


@functools.cache
def is_own_file(path: str) -> bool:
    return is_programs(path) and not path.startswith("<frozen ")


def place_of(frame: types.FrameType) -> Place | None:
    """None without the source."""
    return _place_at(frame.f_code.co_filename, frame.f_lineno)


def blocks_of(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    parts = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    for part in (statement, *parts):
        yield from (getattr(part, name, []) for name in ("body", "orelse", "finalbody"))


def exits_of(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The `break` and `return` statements that leave the loop which has this body."""
    for statement in block:
        if isinstance(statement, ast.Break | ast.Return):
            yield statement
        for inner in () if isinstance(statement, _SCOPES) else blocks_of(statement):
            is_inner_loop = isinstance(statement, _LOOPS) and inner is statement.body
            yield from (e for e in exits_of(inner) if not is_inner_loop or type(e) is ast.Return)


@functools.cache
def _place_at(path: str, line: int) -> Place | None:
    try:
        return _find(ast.parse("".join(linecache.getlines(path))).body, line, [])
    except SyntaxError:  # A notebook's cell, or a file that is being edited.
        return None


def _find(block: list[ast.stmt], line: int, rest: list[ast.stmt]) -> Place | None:
    for index, statement in enumerate(block):
        if not statement.lineno <= line <= (statement.end_lineno or 0):
            continue
        after = [*block[index + 1 :], *rest]
        around = [statement, *after] if isinstance(statement, _LOOPS) else after
        inside = [] if isinstance(statement, _SCOPES) else around
        places = (_find(inner, line, inside) for inner in blocks_of(statement))
        return next(filter(None, places), Place(statement, after))
    return None

"""Refuses ways out of a loop over `job.steps` that a late trainer could not follow.

For such a trainer, a loop that is over yields nothing. That is the same as leaving it only if the
script would go on at the same place in both cases.
"""

import ast
import inspect

from paceline._core.errors import UsageError
from paceline._torch.syntax import exits_of, own_frames, place_of

_WAY_OUT = (
    "which a trainer that starts after it could not follow. Give job.steps() `steps=N`, or set a "
    "flag and break:\n"
    "    for step in job.steps(...):\n"
    "        ...\n"
    "        if done := step.number >= 1000:\n"
    "            break\n"
    "    if done:\n"
    "        return"
)


def check_exits() -> None:
    """For when the script is asking for a loop's first step."""
    would_go_on = False  # A generator of the script's passes the steps on, and has more to yield.
    for frame in own_frames():
        if not (place := place_of(frame)):
            return
        statement, rest = place
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            later = (node for each in rest for node in ast.walk(each))
            would_go_on |= any(isinstance(node, ast.Yield | ast.YieldFrom) for node in later)
            continue
        if fault := _fault(statement, rest, would_go_on):
            raise UsageError(
                f"in line {frame.f_lineno}, the loop over job.steps() {fault}, {_WAY_OUT}"
            )
        return


def _fault(statement: ast.stmt, rest: list[ast.stmt], would_go_on: bool) -> str | None:
    if not isinstance(statement, ast.For):
        return "is drawn from a generator of the script's, by next()" if would_go_on else None
    exits = set(map(type, exits_of(statement.body)))
    if exits and would_go_on:
        return "is left through a generator that has more loops to come"
    if ast.Break in exits and statement.orelse:
        return "has an `else` that its `break` skips"
    if ast.Return in exits and not all(isinstance(each, ast.Return) for each in rest):
        return "has a `return` that skips other code"
    return None

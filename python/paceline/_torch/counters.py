"""Refuses a count of micro-batches that the loss depends on.

`global_step += 1` in a loop over micro-batches counts only those of one trainer. That is harmless
in a print and wrong in a warm-up, and a number leaves no trace in what is computed from it. So this
reads the loop's source, and follows the count by name to a call of backward().
"""

import ast
import types
from collections.abc import Iterator

from paceline._core.errors import UsageError
from paceline._torch.syntax import blocks_of, own_frames, place_of


def check_no_count_in_loss() -> None:
    """For when the script's `for` is asking for a micro-batch."""
    for frame in own_frames():
        if not (place := place_of(frame)) or not isinstance(loop := place.statement, ast.For):
            continue
        for count in _counts(loop, frame):
            if _reaches_backward(count, loop):
                raise UsageError(
                    f"the loss depends on {count}, which counts only this trainer's micro-batches. "
                    "Use job.step, which counts the job's steps from 1, or job.carry"
                )


def _counts(loop: ast.For, frame: types.FrameType) -> Iterator[str]:
    """The index of `enumerate`, and numbers that the body changes without ever setting them."""
    match loop:
        case ast.For(target=ast.Tuple([ast.Name(index), *_]), iter=ast.Call(ast.Name("enumerate"))):
            yield index
    changed: set[str] = set()
    set_anew: set[str] = set()
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            changed |= _names(node.target)
        elif isinstance(node, ast.Assign):
            targets = _names(*node.targets)
            is_update = isinstance(node.value, ast.BinOp) and targets <= _names(node.value)
            (changed if is_update else set_anew).update(targets)
    yield from (name for name in sorted(changed - set_anew) if _is_number(name, frame))


def _is_number(name: str, frame: types.FrameType) -> bool:
    first, *attributes = name.split(".")
    value = frame.f_locals.get(first, frame.f_globals.get(first))
    for attribute in attributes:
        value = getattr(value, "__dict__", {}).get(attribute)
    return type(value) in (int, float)


def _reaches_backward(count: str, loop: ast.For) -> bool:
    following = {count}

    def follow(statements: list[ast.stmt]) -> bool:
        for statement in statements:
            match statement:
                case ast.Assign(targets, value) if following & _names(value):
                    following.update(_names(*targets))
                case ast.AugAssign(target, _, value) if following & _names(value):
                    following.update(_names(target))
                case ast.Expr(ast.Call(ast.Attribute(loss, "backward"))):
                    if following & _names(loss):
                        return True
            if any(map(follow, blocks_of(statement))):
                return True
        return False

    return follow(loop.body)


def _names(*nodes: ast.AST) -> set[str]:
    """The variables and attributes that they read or write. `self.count = 0` leaves `self` be."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            names.add(ast.unparse(node))
            if isinstance(node.ctx, ast.Store):
                continue
        names |= _names(*ast.iter_child_nodes(node))
    return names

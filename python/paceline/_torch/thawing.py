"""Tells from a script's source whether it may thaw parameters that are frozen now.

A job's layout is settled when its first loop begins. Room to train a frozen float32 parameter on
the CPU costs nothing until it is used, so there always is some. Master weights for one in 16 bits,
and a place in a GPU's gradient, cost memory from the start, so they need a reason.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from torch import nn

from paceline._torch.syntax import is_own_file, own_frames, place_of


def script_may_thaw() -> bool:
    """Looks at what the script has yet to run, and at those of its functions that this names."""
    seen: set[object] = set()
    return any(
        _thaws(node)
        for frame in own_frames()
        if (place := place_of(frame))
        for node in _reach([place.statement, *place.rest], frame.f_globals | frame.f_locals, seen)
    )


def _reach(
    block: Iterable[ast.AST], variables: Mapping[str, object], seen: set[object]
) -> Iterator[ast.AST]:
    for node in (node for statement in block for node in ast.walk(statement)):
        yield node
        function = _value_of(node, variables)
        code = getattr(function, "__code__", None) if inspect.isroutine(function) else None
        if code is None or code in seen or not is_own_file(code.co_filename):
            continue
        seen.add(code)
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(code)))
        except (OSError, SyntaxError):  # Its file is gone, or it is a lambda amid other code.
            continue
        yield from _reach([definition], {**function.__globals__, **variables}, seen)  # type: ignore[attr-defined]


def _value_of(node: ast.AST, variables: Mapping[str, object]) -> object:
    """Of a name or a chain of attributes, without running any code."""
    if isinstance(node, ast.Attribute):
        owner = _value_of(node.value, variables)
        submodule = owner._modules.get(node.attr) if isinstance(owner, nn.Module) else None
        return inspect.getattr_static(owner, node.attr, submodule)
    return variables.get(node.id) if isinstance(node, ast.Name) else None


def _thaws(node: ast.AST) -> bool:
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")], value=value):
            return not _is_false(value)
        case ast.Call(func=ast.Attribute(attr="requires_grad_"), args=args, keywords=keywords):
            return not any(map(_is_false, [*args, *(keyword.value for keyword in keywords)]))
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name.startswith("unfreeze")
    return False


def _is_false(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and not node.value

"""Reads from the autograd graph near a loss which terms it adds up, and what divides each.

Whatever is not recognized counts as a mean over the micro-batch's samples.
"""

import enum
import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, SupportsFloat

import torch
from torch import nn

from paceline._core import cuda

Node = Any  # Of the autograd graph. Each operator's has its own attributes.

_MEAN, _SUM = 1, 2  # The values of a loss function's `_saved_reduction`.
_PASS_THROUGH = {"Add", "Sub", "Rsub", "Neg", "Clone", "ToCopy"}
_SELECTIONS = {"Index", "MaskedSelect"}
_REACH_OF_A_SELECTION = 4
# These make a row for each sample from parameters alone.
_LOOKUPS = {"Embedding", "EmbeddingBag", "IndexSelect", "Gather", "Expand", "Repeat", *_SELECTIONS}
_PRODUCTS = {"Mm", "Addmm", "Bmm", "Baddbmm", "Mv", "Addmv", "Dot", "Convolution"}
_DEEPEST_PENALTY = 16


class Reduction(enum.Enum):
    BY_SAMPLES = enum.auto()
    BY_COUNT = enum.auto()  # Of targets, elements or a mask, which may differ from the samples.
    SUM = enum.auto()


class Term(NamedTuple):
    node: Node
    reduction: Reduction
    # Of BY_COUNT: their product is the denominator. They may be on a GPU, so they are read late.
    factors: tuple[SupportsFloat, ...] = ()

    def denominator(self) -> float:
        return math.prod(map(float, self.factors))


class _Path(NamedTuple):
    """A node, and what happens to its value on the way to the loss."""

    node: Node
    scaled: bool = False  # By a plain number.
    divisors: tuple[torch.Tensor, ...] = ()


def terms_of(loss: torch.Tensor, loss_scale: torch.Tensor | None) -> Iterator[Term]:
    """From left to right, and without those of parameters alone.

    `loss_scale` is a gradient scaler's, which is no part of the loss.
    """
    paths, seen = [_Path(loss.grad_fn)], {None}
    while paths:
        path = paths.pop()
        if path.node in seen:
            continue
        seen.add(path.node)
        if parts := _parts(path, loss_scale):
            paths += reversed(parts)
        elif _takes_data(path.node):
            term = _term(path)
            yield term._replace(factors=tuple(map(_fetched_ahead, term.factors)))


def _fetched_ahead(factor: SupportsFloat) -> SupportsFloat:
    if isinstance(factor, torch.Tensor) and not factor.is_cpu:
        return cuda.Reading(factor)
    return factor


def _parts(path: _Path, loss_scale: torch.Tensor | None) -> list[_Path]:
    """The scalars of which the node is a linear function, if it is one."""
    node, name = path.node, _name(path.node)
    operands = _operands(node)
    if name in ("Sum", "Mean"):
        (operand,), shape = operands, _operand_shape(node)
        path = path._replace(scaled=path.scaled or name == "Mean")
        if _name(operand) == "Stack" and len(shape) == 1:
            operands = _operands(operand)
        elif shape:
            return []
    elif name in ("Mul", "Div") and len(operands) == 1:
        is_left = node.next_functions[0][0] is not None
        if name == "Div" and not is_left:
            return []
        constant = node._saved_other if is_left else node._saved_self
        if not isinstance(constant, torch.Tensor):
            # PyTorch's own losses do this: to mix in label smoothing, and to divide by the samples.
            path = path._replace(scaled=path.scaled or name == "Div")
        elif _is_plain_number(constant):
            path = path._replace(scaled=True)
        elif name == "Div":
            path = path._replace(divisors=(*path.divisors, constant))
        elif loss_scale is None or constant.data_ptr() != loss_scale.data_ptr():
            return []
    elif name not in _PASS_THROUGH:
        return []
    return [path._replace(node=operand) for operand in operands]


def _term(path: _Path) -> Term:
    node, name = path.node, _name(path.node)
    reduction = getattr(node, "_saved_reduction", None)
    if reduction == _SUM or name == "Sum":
        if path.divisors:
            return Term(node, Reduction.BY_COUNT, path.divisors)
        if not path.scaled and (reduction == _SUM or _is_loss_of_each_sample(*_operands(node))):
            return Term(node, Reduction.SUM)
    elif reduction == _MEAN and name.startswith("NllLoss"):
        return Term(node, Reduction.BY_COUNT, (node._saved_total_weight, *path.divisors))
    elif reduction == _MEAN or (name == "Mean" and (path.divisors or _is_of_a_selection(node))):
        return Term(node, Reduction.BY_COUNT, (math.prod(_operand_shape(node)), *path.divisors))
    return Term(node, Reduction.BY_SAMPLES)


def _is_loss_of_each_sample(node: Node) -> bool:
    """Whether a sum of it is a sum over samples. Many are not, such as `losses.mean(0).sum()`."""
    name, operands = _name(node), _operands(node)
    if name in ("LogSoftmax", "CtcLoss") or hasattr(node, "_saved_reduction"):
        return True
    if name in ("Abs", "Pow"):  # l1_loss(), or an error that is squared by hand.
        compared = map(_name, _operands(operands[0]))
        return _name(operands[0]) == "Sub" and {"Mean", "Div"}.isdisjoint(compared)
    if name == "Mul":  # By the targets' probabilities, or the classes' weights.
        return all(_name(operand) == "LogSoftmax" for operand in operands)
    return name in ("Neg", "Sub", "Sum", "MaskedFill", "View") and all(
        map(_is_loss_of_each_sample, operands)
    )


def _is_of_a_selection(node: Node) -> bool:
    level = {node}
    for _ in range(_REACH_OF_A_SELECTION):
        level = {operand for each in level for operand in _operands(each)}
        if not _SELECTIONS.isdisjoint(map(_name, level)):
            return True
    return False


def _takes_data(node: Node) -> bool:
    """False for a penalty on parameters. Data has no nodes, so it shows by what is done with it."""
    level = {node}
    for _ in range(_DEEPEST_PENALTY):
        if any(map(_brings_in_data, level)):
            return True
        level = {operand for each in level for operand in _operands(each)}
        if not level:
            return False
    return True


def _brings_in_data(node: Node) -> bool:
    name, operands = _name(node), _operands(node)
    if not name:  # A leaf, or a function that cannot be seen into, such as a compiled model.
        return not isinstance(getattr(node, "variable", None), nn.Parameter)
    if name in _LOOKUPS or name.startswith("NllLoss"):
        return True
    if len(operands) == len(node.next_functions):
        return False
    is_broadcast = math.prod(node._input_metadata[0].shape) > math.prod(_operand_shape(node))
    return name in _PRODUCTS or is_broadcast


def _is_plain_number(constant: torch.Tensor) -> bool:
    """A Python number is saved as a tensor that gives way to any other in type promotion."""
    narrow = torch.float16 if constant.is_floating_point() else torch.int8
    return constant.dtype in (torch.float64, torch.int64) and narrow == torch.result_type(
        constant, torch.empty((), dtype=narrow, device="cpu")
    )


def _operands(node: Node) -> list[Node]:
    """Those that have a gradient."""
    return [operand for operand, _ in node.next_functions if operand is not None]


def _operand_shape(node: Node) -> list[int]:
    operand, output = next(edge for edge in node.next_functions if edge[0] is not None)
    return list(operand._input_metadata[output].shape)


def _name(node: Node) -> str:
    return _operator_name(type(node).__name__)


@functools.cache
def _operator_name(class_name: str) -> str:
    """It is "Mul" for MulBackward0, and empty for what is not one of PyTorch's operators."""
    match = re.fullmatch(r"(\w+)Backward\d+", class_name)
    return match[1] if match else ""

"""Finds the copies that a script keeps of its weights, such as an average or the best so far."""

from collections.abc import Iterator, Mapping

import torch
from torch import nn
from torch.optim import Optimizer

from paceline._torch import kept
from paceline._torch.variables import find_variables

_DEEPEST, _LONGEST = 3, 10_000
# Rounding blurs the direction of a small move.
_ALIGNED = 0.9


def find_copies(model: nn.Module, probe: torch.Tensor) -> dict[str, list[torch.Tensor]]:
    """By variable, the tensors that might be copies of the parameter `probe`."""
    own = {each.data_ptr() for each in (*model.parameters(), *model.buffers()) if _is_plain(each)}
    found = {}
    for name, value, _ in find_variables(model).values():
        alike = (
            t for t in _tensors(value, _DEEPEST) if (t.shape, t.dtype) == (probe.shape, probe.dtype)
        )
        if copies := [each.detach() for each in alike if each.data_ptr() not in own]:
            found[name] = copies
    return found


def is_moved_towards(before: torch.Tensor, after: torch.Tensor, weights: torch.Tensor) -> bool:
    """Part of the way, as an average is."""
    if torch.equal(before, after):
        return False
    move, way = (after - before).flatten(), (weights.detach().to(before.device) - before).flatten()
    along = float(move @ way)
    return _ALIGNED * float(move.norm() * way.norm()) < along < _ALIGNED * float(way @ way)


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, nn.Parameter) and not tensor.is_sparse


def _tensors(value: object, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield from [value] if _is_plain(value) else []
    elif isinstance(value, nn.Module):
        yield from filter(_is_plain, (*value.parameters(), *value.buffers()))
    elif depth > 0 and kept.is_stateful(value) and not isinstance(value, Optimizer):
        yield from _tensors(vars(value) if hasattr(value, "__dict__") else None, depth - 1)
    elif depth > 0 and isinstance(value, dict | list | tuple) and len(value) < _LONGEST:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item, depth - 1)

"""Sends gradients on their way while the backward pass computes the rest."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence

import torch
from torch.utils.hooks import RemovableHandle

from paceline._core.memory import FLOAT_BYTES
from paceline._torch import copying

_RUN_FLOATS = (2 << 20) // FLOAT_BYTES
# A retraction sends everything again. Offers stop once about one body in four has needed that.
_RETRACTION_COST, _PATIENCE = 3, 9

_hooks: weakref.WeakSet[RemovableHandle] = weakref.WeakSet()


def _remove_hooks() -> None:
    for hook in _hooks:
        hook.remove()


# A DataLoader's worker may run a backward pass of its own, and shares the job's buffers.
os.register_at_fork(after_in_child=_remove_hooks)


def after_accumulation(
    parameter: torch.Tensor, hook: Callable[[torch.Tensor], None]
) -> RemovableHandle:
    was_trained = parameter.requires_grad  # A frozen parameter takes no hook, but may be thawed.
    handle: RemovableHandle = parameter.requires_grad_().register_post_accumulate_grad_hook(hook)
    parameter.requires_grad_(was_trained)
    _hooks.add(handle)
    return handle


class Waste:
    """Whether sending early pays."""

    def __init__(self) -> None:
        self._level = 0

    def is_too_much(self, was_in_vain: bool) -> bool:
        """After each body that has sent something early."""
        self._level = max(0, self._level + (_RETRACTION_COST if was_in_vain else -1))
        return self._level >= _PATIENCE


class Offers:
    """Parameter i lies from bounds[i] to bounds[i + 1], in floats."""

    def __init__(
        self,
        parameters: Sequence[torch.Tensor],
        bounds: Sequence[int],
        offer: Callable[[int, int], None],
        has_landed: Callable[[int], bool],
    ) -> None:
        self._has_landed = has_landed
        self._parameters, self._bounds, self._offer = parameters, bounds, offer
        self._is_worthwhile = bounds[-1] - bounds[0] >= 2 * _RUN_FLOATS
        self._hooks: list[RemovableHandle] = []
        self._waste = Waste()

        # The state of the body that is running.
        self._output: Sequence[torch.Tensor] = ()  # Empty while nothing is to be offered.
        self._weigh: Callable[[], None]
        self._finished: dict[int, torch.Tensor] = {}
        # Runs of finished gradients that are too short so far, each under both of its ends.
        self._firsts: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._unconfirmed: set[int] = set()
        self._has_offered = False

    def begin(self, output: Sequence[torch.Tensor], weigh: Callable[[], None]) -> None:
        """For a body whose gradient has a network to cross. `weigh` precedes its first offer."""
        if not self._is_worthwhile:
            return
        self._output, self._weigh = output, weigh
        if not self._hooks:
            self._hooks = [
                after_accumulation(parameter, functools.partial(self._on_gradient, index))
                for index, parameter in enumerate(self._parameters)
            ]

    def stop(self) -> None:
        self._output = ()

    def has(self, index: int) -> bool:
        return index in self._unconfirmed

    def confirm(self, index: int) -> None:
        """It is still as it was offered, if it was."""
        self._unconfirmed.discard(index)

    def finish(self) -> bool:
        """Returns whether the body's offers must be retracted."""
        retract = bool(self._unconfirmed)
        if self._has_offered and self._waste.is_too_much(retract):
            self._is_worthwhile = False
            while self._hooks:
                self._hooks.pop().remove()
        self._output, self._has_offered = (), False
        for each in (self._finished, self._firsts, self._ends, self._unconfirmed):
            each.clear()
        return retract

    def _on_gradient(self, index: int, parameter: torch.Tensor) -> None:
        if not self._output or index in self._finished:
            return
        if (gradient := parameter.grad) is None or gradient.is_sparse:
            return
        self._finished[index] = gradient
        first, end = self._firsts.pop(index, index), self._ends.pop(index + 1, index + 1)
        if self._bounds[end] - self._bounds[first] < _RUN_FLOATS:
            self._firsts[end], self._ends[first] = first, end
            return
        self._firsts.pop(end, None)
        self._ends.pop(first, None)
        run = range(first, end)
        rest = [i for i in run if not self._has_landed(i)]
        targets, sources = [self._output[i] for i in rest], [self._finished[i] for i in rest]
        copying.copy(targets, sources, streaming=False)  # The worker is about to read them.
        self._unconfirmed.update(run)
        if not self._has_offered:
            self._weigh()
        self._has_offered = True
        self._offer(self._bounds[first], self._bounds[end])

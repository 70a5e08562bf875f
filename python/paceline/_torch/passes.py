"""Which of a body's backward passes are in its gradient.

An adversarial attack, for one, calls backward() and clears the gradients again. But a body that
writes to `.grad` after its last pass may have set the earlier ones aside, and then they all count.
"""

from collections.abc import Callable, Iterable, Iterator

import torch


class Passes:
    def __init__(self, parameters: Callable[[], Iterable[torch.Tensor]]) -> None:
        self._parameters = parameters
        self._count = self._taken = self._cleared = 0
        self._discarded: set[int] = set()
        # One parameter, with its gradient and that one's version as the last pass left them.
        self._witness: tuple[torch.Tensor, torch.Tensor, int] | None = None

    def counts(self, number: int) -> bool:
        """As far as is known, of the pass with that number, from 0."""
        return number not in self._discarded and not self._taken <= number < self._cleared

    def begin(self) -> None:
        if self._count > self._taken and not self._is_untouched() and self._are_all_zero():
            self._cleared = self._count
        self._count, self._witness = self._count + 1, None

    def end(self) -> None:
        with torch._C.DisableTorchFunction():
            self._witness = next(((p, g, g._version) for p, g in self._gradients()), None)

    def take(self) -> None:
        """The job is about to take the gradients."""
        if self._cleared > self._taken and self._is_untouched():
            self._discarded.update(range(self._taken, self._cleared))
        self._taken = self._cleared = self._count
        self._witness = None

    def _gradients(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return ((p, gradient) for p in self._parameters() if (gradient := p.grad) is not None)

    def _is_untouched(self) -> bool:
        if self._witness is None:
            return False
        parameter, gradient, version = self._witness
        with torch._C.DisableTorchFunction():
            return parameter.grad is gradient and gradient._version == version

    def _are_all_zero(self) -> bool:
        with torch._C.DisableTorchFunction():
            return not any((g._values() if g.is_sparse else g).any() for _, g in self._gradients())

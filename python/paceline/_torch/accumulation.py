"""The weighted sum of a micro-batch's pieces, for `accumulate=`.

A large tensor's gradient is added as soon as autograd has made it, so there is never a second whole
gradient. That needs the piece's weight during its backward pass. The first piece does not, and
shows whether the script makes its weights known in time.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from paceline._core.errors import UsageError
from paceline._torch.backward import around_backward
from paceline._torch.buckets import Foresight
from paceline._torch.masters import widened
from paceline._torch.offers import after_accumulation
from paceline._torch.stand_ins import StandIn

Gradients = dict[torch.Tensor, torch.Tensor]

_FEWEST_ELEMENTS = 1 << 18


class Accumulation:
    def __init__(
        self,
        parameters: Sequence[torch.Tensor],
        names: Mapping[int, str],
        weight_so_far: Callable[[], float],
    ) -> None:
        self._large = [p for p in parameters if p.numel() >= _FEWEST_ELEMENTS]
        self._names, self._weight_so_far = names, weight_so_far

        # Of the micro-batch.
        self._room_for: Callable[[torch.Tensor], torch.Tensor | None] = lambda _: None
        self._sums: Gradients = {}
        self._is_first = self._adds_early = False

        # Of its present piece.
        self._foreseen: float | None = None
        self._added: dict[torch.Tensor, StandIn | None] = {}  # With what the script sees of each.
        self._depth = 0  # Of calls of backward() within each other.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around a loop."""
        with contextlib.ExitStack() as stack:
            for parameter in self._large:
                stack.callback(after_accumulation(parameter, self._on_gradient).remove)
            stack.enter_context(around_backward(lambda *_: self._backward()))
            yield

    def begin(self, room_for: Callable[[torch.Tensor], torch.Tensor | None]) -> None:
        """`room_for` may give the memory that a dense sum is to be in."""
        self._room_for, self._sums = room_for, {}
        self._is_first = self._adds_early = True

    def remove_stand_ins(self) -> None:
        """Before autograd or the job looks at the parameters' gradients again."""
        for parameter, shown in self._added.items():
            if shown is None:
                continue
            if parameter.grad is not shown or shown.is_zero or shown.scale != 1 or shown.limit:
                raise UsageError(shown.refusal)
            parameter.grad = self._added[parameter] = None

    @torch.no_grad()
    def add(self, gradients: Gradients, weight: float) -> None:
        """Empties `gradients`, so that none is left while the next piece is computed."""
        foreseen, self._foreseen = self._foreseen, None
        if self._is_first:
            for parameter in self._added:
                self._sums[parameter].mul_(weight) if weight > 0 else self._sums.pop(parameter)
            self._is_first, self._adds_early = (
                weight <= 0,
                foreseen in (None, weight) or weight <= 0,
            )
        elif foreseen not in (None, weight):
            raise UsageError(
                f"a piece's weight became {weight:g} after its gradient had been added with "
                f"{foreseen:g}. With accumulate=, call job.weight() before backward()"
            )
        self._added = {}
        while gradients:
            self._add(*gradients.popitem(), weight)

    def foresee(self, before: float) -> tuple[Callable[[], float], Foresight]:
        """For the last piece, after others that have weighed `before`. During its backward pass,
        these give the micro-batch's weight, and what take() will have if nothing more changes."""
        own = functools.cache(self._weight_so_far)

        @torch.no_grad()
        def mean_of(parameter: torch.Tensor) -> torch.Tensor | None:
            total, gradient = self._sums.get(parameter), parameter.grad
            if self._is_first or total is None or total.is_sparse:
                return None
            if gradient is not None and own() > 0:  # It has yet to be added.
                if type(gradient) is not torch.Tensor or gradient.is_sparse:
                    return None
                total = total.add(widened(gradient), alpha=own())
            return total.div(before + own())

        return lambda: before + own(), mean_of

    def take(self, weight: float) -> Gradients:
        sums, self._sums, self._adds_early = self._sums, {}, False
        return {parameter: total.div_(weight) for parameter, total in sums.items()}

    def _add(self, parameter: torch.Tensor, gradient: torch.Tensor, weight: float) -> None:
        if weight <= 0:
            return
        gradient = widened(gradient)
        if parameter not in self._sums:
            room = None if gradient.is_sparse else self._room_for(parameter)
            self._sums[parameter] = torch.mul(gradient, weight, out=room)
        elif self._sums[parameter].is_sparse:
            self._sums[parameter] = gradient * weight + self._sums[parameter]
        else:
            self._sums[parameter].add_(gradient, alpha=weight)

    @torch.no_grad()
    def _on_gradient(self, parameter: torch.Tensor) -> None:
        gradient = parameter.grad
        if not self._adds_early or type(gradient) is not torch.Tensor or gradient.is_sparse:
            return
        if self._foreseen is None:
            self._foreseen = self._weight_so_far()
        self._add(parameter, gradient, 1 if self._is_first else self._foreseen)
        parameter.grad = self._added[parameter] = None

    @contextlib.contextmanager
    def _backward(self) -> Iterator[None]:
        self.remove_stand_ins()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            # A script may catch an error, and take it that zero_grad() undoes the pass.
            for parameter in () if self._depth else self._added:
                parameter.grad = self._added[parameter] = StandIn.of(
                    parameter,
                    f"with accumulate=, the gradient of {self._names[id(parameter)]} joins the sum "
                    "during backward(). Read or change it after the inner loop",
                )

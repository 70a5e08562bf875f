"""Weighs each micro-batch so that a step has the gradient of the same loss over its whole batch.

The job averages gradients by weight. So a mean needs its own denominator as the weight, and a sum
needs multiplying by the step's samples over the micro-batch's.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from paceline._core.errors import UsageError
from paceline._torch.backward import around_backward
from paceline._torch.loss_terms import Reduction, Term, terms_of
from paceline._torch.passes import Passes

# Counts may be as coarse as bfloat16.
_TOLERANCE = 0.01
_UNREAD = contextlib.nullcontext()
_WAY_OUT = (
    "so no mean of the micro-batches' gradients is the whole batch's. Divide every term by one "
    "count, as in F.cross_entropy(..., reduction='sum') / len(inputs), or choose each "
    "micro-batch's share yourself with job.weight(len(inputs))"
)


class Weigher:
    """Serves one loop."""

    def __init__(
        self,
        parameters: Callable[[], Iterable[torch.Tensor]],
        loss_scale: Callable[[], torch.Tensor | None],
    ) -> None:
        self._parameters, self._loss_scale = parameters, loss_scale
        # The first denominators that were seen, for each size of micro-batch and form of loss.
        self._first: dict[tuple[object, ...], list[float]] = {}

        # Of the body that is running.
        self._reading = False
        self._samples = self._step_samples = 0
        self._losses: list[list[Term]] = []  # Of each backward pass.
        self._passes = Passes(parameters)
        self._has_multiplied = False

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return around_backward(
            lambda losses, given: self._read(losses) if self._reading and given is None else _UNREAD
        )

    def begin(self, samples: int, step_samples: int) -> None:
        self._samples, self._step_samples = samples, step_samples
        self._reading, self._losses, self._has_multiplied = True, [], False
        self._passes = Passes(self._parameters)

    def yield_to(self, weight: float) -> None:
        """The body has given its own weight."""
        if self._has_multiplied and weight > 0:
            raise UsageError("with a loss that is a sum, call job.weight() before backward()")
        self._reading, self._losses = False, []

    def on_step(self) -> None:
        """An optimizer is about to take the gradients, which the body may then clear."""
        self._passes.take()

    def finish(self) -> float | None:
        self._passes.take()
        weight = self.so_far()
        losses, self._reading, self._losses = self._losses, False, []
        self._check_agree([term for terms in losses for term in terms])
        return weight

    def so_far(self) -> float | None:
        """The micro-batch's weight, if its losses have a count to give it."""
        # A body that calls backward() several times may be going through its samples in parts.
        kept = (terms for number, terms in enumerate(self._losses) if self._passes.counts(number))
        firsts = (next(filter(_is_counted, terms), None) for terms in kept)
        counts = [term.denominator() for term in firsts if term]
        return sum(counts) if counts and 0 <= sum(counts) < math.inf else None

    @contextlib.contextmanager
    def _read(self, losses: torch.Tensor | Sequence[torch.Tensor]) -> Iterator[None]:
        terms = [
            term
            for loss in (losses if isinstance(losses, Sequence) else [losses])
            if isinstance(loss, torch.Tensor) and loss.numel() == 1
            for term in terms_of(loss, self._loss_scale())
        ]
        self._losses.append(terms)
        self._passes.begin()
        with contextlib.ExitStack() as hooks:
            if terms and all(map(_is_sum, terms)):
                self._has_multiplied = True
                for term in terms:
                    hooks.enter_context(term.node.register_prehook(self._multiply))
            self._reading = False  # Under a function mode, backward() calls itself again.
            try:
                yield
            finally:
                self._reading = True
                self._passes.end()

    def _multiply(self, gradients: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        return tuple(gradient * (self._step_samples / self._samples) for gradient in gradients)

    def _check_agree(self, terms: list[Term]) -> None:
        if len(set(map(_is_sum, terms))) > 1:
            raise UsageError(
                f"the loss adds a sum over samples to terms that count as means, {_WAY_OUT}"
            )
        if len(terms) < 2:
            return
        # Denominators may differ, as pixels and labels do, so long as they keep their proportions.
        now = [term.denominator() if _is_counted(term) else self._samples for term in terms]
        if not any(now) or not all(map(math.isfinite, now)):
            return
        first = self._first.setdefault((self._samples, *(type(t.node) for t in terms)), now)
        total, first_total = sum(now), sum(first)
        for one, other in zip(now, first, strict=True):
            if not math.isclose(one * first_total, other * total, rel_tol=_TOLERANCE):
                raise UsageError(
                    f"the loss adds terms with different denominators ({_shown(first)} in one "
                    f"micro-batch, and {_shown(now)} in another), {_WAY_OUT}"
                )


def _is_sum(term: Term) -> bool:
    return term.reduction is Reduction.SUM


def _is_counted(term: Term) -> bool:
    return term.reduction is Reduction.BY_COUNT


def _shown(denominators: list[float]) -> str:
    return " and ".join(f"{each:g}" for each in denominators)

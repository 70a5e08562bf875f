"""What `.grad` is in the two loops.

Each micro-batch starts with none, and what it leaves is taken away. After the inner loop it is what
it would be alone: whatever earlier passes have left there, plus this one's mean.
"""

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn import utils

from paceline._core.errors import UsageError
from paceline._torch.clipping import diverted
from paceline._torch.deferred import Deferred, DeferredMean
from paceline._torch.masters import set_gradient
from paceline._torch.stand_ins import StandIn

# Within this, a norm that PyTorch has computed is the job's, but for rounding.
_SAME_NORM = 1e-5


class Gradients:
    def __init__(
        self, parameters: Sequence[torch.Tensor], names: Mapping[int, str], held: Collection[int]
    ) -> None:
        """`names` and `held` are by id(): see Replica."""
        self._parameters, self._names, self._held = parameters, names, held
        self._leftovers: dict[int, torch.Tensor] = {}  # By their parameters' places.

        # Of the micro-batch that is being computed.
        self._markers: dict[int, StandIn] = {}
        self.cleared: set[int] = set()  # The leftovers that it has zeroed.

        # Of the last pass.
        self._stand_ins: dict[int, StandIn] = {}  # By their parameters' id().
        self._stale: set[int] = set()  # Those whose leftover the job could not add.
        self._deferred: DeferredMean | None = None
        self._norm = 0.0
        self._own_norm = 0.0  # Of the gradients that have come to this trainer, as they came.

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._norm)

    def resolve(self) -> None:
        """For when the last pass's gradient can no longer be fetched, or a use would go unseen."""
        if self._deferred:
            self._deferred.resolve()

    def begin_pass(self) -> None:
        self.resolve()
        self._leftovers = {}
        for place, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is not None:
                self._leftovers[place], parameter.grad = gradient, None

    def begin_piece(self) -> None:
        """A marker in each leftover's place shows whether the inner loop begins by zeroing it."""
        for place in self._leftovers:
            parameter = self._parameters[place]
            parameter.grad = self._markers[place] = StandIn.of(
                parameter,
                f"the inner loop uses the gradient that an earlier pass has left in "
                f"{self._names[id(parameter)]}. Call zero_grad() before that loop",
            )

    def before_backward(self) -> None:
        self.resolve()
        while self._markers:
            place, marker = self._markers.popitem()
            parameter = self._parameters[place]
            if parameter.grad is not marker or marker.is_zero:
                self.cleared.add(place)
            if parameter.grad is marker:
                parameter.grad = None

    def take(self) -> dict[torch.Tensor, torch.Tensor]:
        self.before_backward()
        taken = {p: gradient for p in self._parameters if (gradient := p.grad) is not None}
        for parameter in taken:
            parameter.grad = None
        return taken

    @torch.no_grad()
    def end_pass(
        self,
        means: Mapping[torch.Tensor, torch.Tensor | None],
        deferred: DeferredMean | None,
        cleared: Collection[int],
        norm: float,
    ) -> None:
        self._norm, self._stand_ins, self._stale = norm, {}, set()
        self._deferred, self._own_norm = deferred, 0.0
        own = [_values(mean) for mean in means.values() if mean is not None]
        if len(own) < len(means) or deferred:
            self._count_as_own(own)
        for parameter, mean in means.items():
            set_gradient(parameter, self._stand_in(parameter) if mean is None else mean)
        if deferred:
            deferred.attach(self._count_as_own if self._stand_ins else lambda _: None)
            if not self.is_finite:
                deferred.resolve()
        for place, leftover in self._leftovers.items():
            parameter = self._parameters[place]
            if place in cleared or (isinstance(leftover, StandIn) and leftover.is_zero):
                continue
            if id(parameter) in self._held:
                self._stale.add(id(parameter))
            elif parameter.grad is None:
                set_gradient(parameter, leftover)
            # Zeros, as zero_grad(set_to_none=False) leaves them, are not worth fetching the mean
            # for.
            elif not deferred or _values(leftover).any():
                set_gradient(parameter, leftover + parameter.grad)
        self._leftovers, self.cleared = {}, set()

    def held_of(self, parameters: Sequence[torch.Tensor]) -> dict[torch.Tensor, StandIn]:
        """Those that an optimizer's step is to have the job update. Each can be taken only once."""
        held = {p: p.grad for p in parameters if id(p) in self._held and p.grad is not None}
        for parameter, gradient in held.items():
            name = self._names[id(parameter)]
            if not isinstance(gradient, StandIn):
                raise UsageError(self._refusal(parameter))
            if id(parameter) in self._stale or gradient is not self._stand_ins.pop(
                id(parameter), None
            ):
                raise UsageError(
                    f"the job holds the gradient of {name}, and has only that of the last pass, "
                    "for one optimizer.step(). Call zero_grad() before each pass, and give the "
                    "loop accumulate= for a larger batch"
                )
        return held  # type: ignore[return-value]

    def is_pending(self, parameter: torch.Tensor) -> bool:
        """Whether the job holds a gradient for it that an optimizer may yet be stepped on."""
        return id(parameter) in self._stand_ins and parameter.grad is self._stand_ins[id(parameter)]

    def state(self) -> list[torch.Tensor | bool | None]:
        self.resolve()
        gradients = (parameter.grad for parameter in self._parameters)
        return [g.is_zero if isinstance(g, StandIn) else g for g in gradients]

    def restore(self, state: Sequence[torch.Tensor | bool | None]) -> None:
        for parameter, gradient in zip(self._parameters, state, strict=True):
            if isinstance(gradient, bool):
                parameter.grad = stand_in = StandIn.of(parameter, self._refusal(parameter))
                stand_in.is_zero = gradient
            else:
                set_gradient(parameter, gradient)

    @contextlib.contextmanager
    def serving_norms(self) -> Iterator[None]:
        """PyTorch's clipping then uses the job's exact norm, and needs no gradient that is held."""

        def total_norm(tensors: Any, norm_type: float = 2.0, *rest: Any, **named: Any) -> Any:
            listed = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
            if norm_type == 2 and self._is_untouched(listed):
                return torch.tensor(self._norm, dtype=torch.float32, device="cpu")
            for each in listed:
                if isinstance(each, Deferred):
                    each.source.resolve()
            held = [each for each in listed if isinstance(each, StandIn)]
            own = [_values(each) for each in listed if not isinstance(each, StandIn)]
            norm = real(own, norm_type, *rest, **named)
            if self._deferred and norm_type == 2 and self.is_finite:
                # It must come to the exact one even if only this replica has fetched the gradient.
                norm = norm.new_tensor(self._norm_of(own))
            if held:
                scales = {(each.scale, each.limit, each.is_zero) for each in held}
                is_all = set(map(id, held)) == set(map(id, self._stand_ins.values()))
                if not is_all or scales != {(held[0].scale, None, False)} or norm_type != 2:
                    raise UsageError(
                        f"{held[0].refusal}, or take the Euclidean norm of all of them"
                    )
                norm = norm.hypot(norm.new_tensor(self._held_norm() * held[0].scale))
            if norm_type != 2 or not self.is_finite:
                return norm
            # A gradient scaler may have divided by a power of two since, which is exact.
            exact = (norm / self._norm).log2().round().exp2() * self._norm
            return torch.where((norm - exact).abs() < _SAME_NORM * exact, exact, norm)

        with diverted(utils.get_total_norm, total_norm) as real:
            yield

    def _is_untouched(self, gradients: Sequence[torch.Tensor]) -> bool:
        """Whether those are all of the pass's gradient, and some have not been fetched."""
        deferred = [each for each in gradients if isinstance(each, Deferred)]
        held = [each for each in gradients if isinstance(each, StandIn)]
        own = [_values(each) for each in gradients if not isinstance(each, Deferred | StandIn)]
        return (
            self._deferred is not None
            and self._deferred.is_whole(deferred)
            and sorted(map(id, held)) == sorted(map(id, self._stand_ins.values()))
            and all((each.scale, each.limit, each.is_zero) == (1, None, False) for each in held)
            and self._norm_of(own) == self._own_norm
        )

    def _norm_of(self, gradients: Iterable[torch.Tensor]) -> float:
        if not self._deferred:
            return float(utils.get_total_norm(list(gradients)))
        norms = (torch.linalg.vector_norm(each, dtype=torch.float64) for each in gradients)
        return math.sqrt(math.fsum(float(norm) ** 2 for norm in norms))

    def _count_as_own(self, gradients: Iterable[torch.Tensor]) -> None:
        if self.is_finite:
            self._own_norm = math.hypot(self._own_norm, self._norm_of(gradients))

    def _held_norm(self) -> float:
        return math.sqrt(max(self._norm**2 - self._own_norm**2, 0))

    def _stand_in(self, parameter: torch.Tensor) -> StandIn:
        stand_in = StandIn.of(parameter, self._refusal(parameter), is_finite=self.is_finite)
        self._stand_ins[id(parameter)] = stand_in
        return stand_in

    def _refusal(self, parameter: torch.Tensor) -> str:
        return (
            f"the job holds the gradient of {self._names[id(parameter)]}, as it does for a table "
            "and under `strategy: ps`. A script may only zero it, scale it, and clip it with "
            "torch.nn.utils. For anything else use `strategy: allreduce` and sparse=False"
        )


def _values(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.coalesce().values() if gradient.is_sparse else gradient

"""optimizer.step() in a replica, and the gradient scalers that go with it."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.nn import utils

from paceline._core.errors import UsageError
from paceline._torch import options
from paceline._torch.gradients import Gradients
from paceline._torch.kernels import step_with_kernels
from paceline._torch.lone_replica import LoneReplica
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.parts import Parts
from paceline._torch.replica import Replica
from paceline._torch.stand_ins import StandIn

Noted = dict[int, list[bytes]]  # By optimizer, the hyperparameters of each of its groups.


class Stepper:
    def __init__(
        self,
        parts: Parts,
        replica: Replica | LoneReplica,
        gradients: Gradients,
        device: torch.device,
    ) -> None:
        self._parts, self._replica, self._gradients = parts, replica, gradients
        self._device = device
        self._known = set(map(id, replica.parameters))
        self._uses_kernels = parts.launched is not None and device.type == "cpu"
        self._scaler: torch.amp.GradScaler | None = None
        self._has_clipped = True

    def begin_loop(self, variables: Iterable[object]) -> None:
        """A scaler sets itself up when it first scales a loss, which a trainer may never do."""
        candidates = (self._parts.scaler, *self._parts.kept.values(), *variables)
        scalers = [s for s in candidates if isinstance(s, torch.amp.GradScaler) and s.is_enabled()]
        for scaler in scalers:
            if scaler._scale is None:
                scaler._lazy_init_scale_growth_tracker(self._device)
        self._scaler = scalers[0] if scalers else None

    def loss_scale(self) -> torch.Tensor | None:
        return self._scaler._scale if self._scaler else None

    def may_back_off(self) -> bool:
        """Whether an overflow may be the scale's doing. At a scale of 1 it is the model's."""
        return self._scaler is not None and self._scaler.get_scale() > 1

    def begin_outer_body(self) -> None:
        self._has_clipped = False

    def step(self, optimizer: JobOptimizer, closure: Callable[[], Any] | None) -> Any:
        if closure and not optimizer.is_stock():
            self._replica.state.take_over(optimizer)
            with self._replica.masters.in_place(optimizer.optimizer) as with_model:
                return optimizer.real_step(with_model(closure))  # It may make any number of passes.
        with torch.enable_grad():
            loss = closure() if closure else None
        returned = self._step(optimizer, None)
        return loss if closure else returned

    def _step(self, optimizer: JobOptimizer, replayed: Closure | None) -> Any:
        parameters = optimizer.parameters()
        if any(id(p) not in self._known and p.requires_grad for p in parameters):
            raise UsageError(
                f"{optimizer.name} has a parameter that was not in the model or an optimizer when "
                "the first loop began. Make it before then, and add it to the optimizer when its "
                "time comes"
            )
        self._clip_once()
        held = self._gradients.held_of(parameters)
        if not self._gradients.is_finite and (held or not _are_finite(parameters)):
            return None
        if held:
            self._step_held(optimizer, held)
        for parameter in held:
            parameter.grad = None
        returned = self._replica.state.step(optimizer, lambda: self._step_here(optimizer, replayed))
        for parameter, stand_in in held.items():
            parameter.grad = stand_in
        return returned

    def _step_here(self, optimizer: JobOptimizer, replayed: Closure | None) -> Any:
        with self._replica.masters.in_place(optimizer.optimizer):
            if self._uses_kernels and step_with_kernels(optimizer):
                return None
            return optimizer.step(replayed, self._device) if replayed else optimizer.real_step()

    def _step_held(self, optimizer: JobOptimizer, held: Mapping[torch.Tensor, StandIn]) -> None:
        if hasattr(optimizer.optimizer, "found_inf"):
            raise UsageError(
                f"the job runs {optimizer.name} itself: with a scaler, use fused=False"
            )
        alike: dict[tuple[float, float | None], list[torch.Tensor]] = {}
        for parameter, each in held.items():
            alike.setdefault((0 if each.is_zero else each.scale, each.limit), []).append(parameter)
        for (scale, limit), parameters in alike.items():
            self._replica.step_held(optimizer, parameters, scale, limit)

    def _clip_once(self) -> None:
        """As distribute() was told to, for all optimizers together."""
        if self._has_clipped:
            return
        self._has_clipped = True
        norm, value = self._parts.clipping
        parameters = [p for each in self._parts.optimizers for p in each.parameters()]
        if norm and self._gradients.is_finite:
            utils.clip_grad_norm_(parameters, norm)
        if value and self._gradients.is_finite:
            utils.clip_grad_value_(parameters, value)

    # For the body of a loop over job.batches(), whose calls count only when the pass is over.

    def note(
        self, optimizer: JobOptimizer, noted: Noted, taken: dict[torch.Tensor, torch.Tensor]
    ) -> None:
        if (number := self._parts.optimizers.index(optimizer)) in noted:
            raise UsageError("the body called optimizer.step() twice. That needs job.steps()")
        noted[number] = _encoded(optimizer)
        self._gradients.before_backward()
        for parameter in optimizer.parameters():
            if (gradient := parameter.grad) is not None:
                taken[parameter], parameter.grad = gradient, None

    def check_noted(self, noted: Noted, weight: float) -> None:
        if not noted and weight > 0:
            raise UsageError(
                "the body ended without optimizer.step(). To leave a batch out, call "
                "job.weight(0); to accumulate gradients, loop over job.steps()"
            )
        if any(_encoded(self._parts.optimizers[number]) != noted[number] for number in noted):
            raise UsageError(
                "the body changed a hyperparameter after optimizer.step(). Give the scheduler to "
                "distribute(), or loop over job.steps()"
            )

    def step_as_noted(self, noted: Noted, losses: Mapping[int, float]) -> None:
        for number, texts in noted.items():
            optimizer = self._parts.optimizers[number]
            for group, text in zip(optimizer.optimizer.param_groups, texts, strict=True):
                group.update(options.decode(text, like=group))
            self._step(optimizer, Closure(losses[number]) if number in losses else None)
        for parameter in self._replica.parameters:
            parameter.grad = None


def _encoded(optimizer: JobOptimizer) -> list[bytes]:
    return list(map(options.encode, optimizer.optimizer.param_groups))


def _are_finite(parameters: Iterable[torch.Tensor]) -> bool:
    gradients = [p.grad.to_dense() for p in parameters if p.grad is not None]
    return math.isfinite(utils.get_total_norm(gradients))

"""Reads a torch.optim optimizer, for the servers to run in its place."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import optim

from paceline._core import library
from paceline._core.errors import UsageError
from paceline._core.library import Algorithm

Group = dict[str, Any]

# AdamW is a subclass of Adam.
_ALGORITHMS: dict[type[optim.Optimizer], Algorithm] = {
    optim.SGD: Algorithm.SGD,
    optim.AdamW: Algorithm.ADAMW,
    optim.Adam: Algorithm.ADAM,
    optim.Adagrad: Algorithm.ADAGRAD,
    optim.RMSprop: Algorithm.RMSPROP,
}
_FLAGS = ("nesterov", "amsgrad", "centered", "maximize")
_AMOUNTS = ("lr", "weight_decay", "momentum", "dampening", "eps", "alpha", "lr_decay")
# In the order of the servers' arrays, which leave out those that a group does not use.
_STATE = (
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "sum",
    "square_avg",
    "grad_avg",
    "momentum_buffer",
)
_WAY_OUT = (
    "Use SGD, Adam, AdamW, Adagrad or RMSprop; any other needs `strategy: allreduce`, which this "
    "version lacks"
)


def _algorithm_of(optimizer: optim.Optimizer) -> Algorithm:
    name = type(optimizer).__name__
    if not isinstance(optimizer, optim.Optimizer):
        raise UsageError(f"distribute() takes a torch.optim.Optimizer, not a {name}")
    # Each class that has made an optimizer gets its own wrapper of the `step` that it inherits.
    step = _unwrapped(type(optimizer).step)
    for kind, algorithm in _ALGORITHMS.items():
        if isinstance(optimizer, kind) and step is _unwrapped(kind.step):
            return algorithm
    raise UsageError(f"the servers cannot run {name}. {_WAY_OUT}")


def _unwrapped(function: Any) -> object:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


class ServerOptimizer:
    def __init__(self, optimizer: optim.Optimizer) -> None:
        self._algorithm = _algorithm_of(optimizer)
        self.optimizer = optimizer
        self.check_no_hooks()
        if any(group.get("differentiable") for group in optimizer.param_groups):
            raise UsageError(
                f"the servers cannot run an optimizer with differentiable=True. {_WAY_OUT}"
            )

    def check_no_hooks(self) -> None:
        if self.optimizer._optimizer_step_pre_hooks or self.optimizer._optimizer_step_post_hooks:
            raise UsageError("the servers run no step hooks: call them in the loop's body instead")

    def parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def hyperparameters(self) -> list[library.Optimizer]:
        """Each group's, as they are now."""
        return [self._describe(group) for group in self.optimizer.param_groups]

    def _describe(self, group: Group) -> library.Optimizer:
        described = library.Optimizer(
            Algorithm.ADAMW if group.get("decoupled_weight_decay") else self._algorithm,
            **{name: bool(group[name]) for name in _FLAGS if name in group},
            **{name: float(group[name]) for name in _AMOUNTS if name in group},
        )
        if "betas" in group:
            described.beta1, described.beta2 = map(float, group["betas"])
        if self._algorithm == Algorithm.ADAGRAD:  # PyTorch ignores a group's own.
            described.initial_accumulator_value = self.optimizer.defaults[
                "initial_accumulator_value"
            ]
        return described

    def loaded_state(self) -> Iterator[tuple[torch.Tensor, int, Sequence[torch.Tensor]]]:
        """Each parameter that has been updated before, how often, and its arrays of state."""
        for group in self.optimizer.param_groups:
            unused = {
                "max_exp_avg_sq": not group.get("amsgrad"),
                "grad_avg": not group.get("centered"),
                "momentum_buffer": not group.get("momentum"),
            }
            for parameter in group["params"]:
                state = self.optimizer.state.get(parameter, {})
                arrays = [
                    state[n] for n in _STATE if state.get(n) is not None and not unused.get(n)
                ]
                # SGD counts no steps, and only its first differs from the rest.
                if updates := int(state.get("step", bool(arrays))):
                    yield parameter, updates, arrays

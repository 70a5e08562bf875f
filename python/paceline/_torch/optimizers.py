"""A torch.optim optimizer, which Paceline runs natively or else has the program run."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import optim

from paceline._core import library
from paceline._core.errors import UsageError
from paceline._core.library import Algorithm
from paceline._torch import options
from paceline._torch.options import Group
from paceline._torch.snapshots import family

_NATIVE: dict[type[optim.Optimizer], Algorithm] = {
    optim.SGD: Algorithm.SGD,
    optim.AdamW: Algorithm.ADAMW,  # Before Adam, whose subclass it is.
    optim.Adam: Algorithm.ADAM,
    optim.SparseAdam: Algorithm.ADAM,
    optim.Adagrad: Algorithm.ADAGRAD,
    optim.RMSprop: Algorithm.RMSPROP,
}
_FLAGS = ("nesterov", "amsgrad", "centered", "maximize")
_AMOUNTS = ("lr", "weight_decay", "momentum", "dampening", "eps", "alpha", "lr_decay")


def state_names(group: library.Optimizer) -> list[str]:
    """What PyTorch calls the arrays of state that the kernels keep, in their order."""
    momentum = ["momentum_buffer"] if group.momentum else []
    match group.algorithm:
        case Algorithm.ADAM | Algorithm.ADAMW:
            return ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group.amsgrad else [])]
        case Algorithm.ADAGRAD:
            return ["sum"]
        case Algorithm.RMSPROP:
            return ["square_avg", *(["grad_avg"] if group.centered else []), *momentum]
    return momentum


class Closure(NamedTuple):
    """What the closure of optimizer.step() has returned."""

    loss: float

    @classmethod
    def of(cls, returned: object) -> "Closure":
        if isinstance(returned, torch.Tensor):
            return cls(returned.detach().float().mean().item())
        return cls(returned if isinstance(returned, int | float) else 0.0)


def compared(groups: Sequence[library.Optimizer]) -> list[bytes]:
    """Bytes for each group, which are equal if the hyperparameters are."""
    begin = library.Optimizer.options.offset
    end = begin + library.Optimizer.options.size
    # The pointer `options` is replaced by its text. Fields that are added later will follow it.
    return [bytes(g)[:begin] + bytes(g)[end:] + (g.options or b"") for g in groups]


def _unwrapped(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def _has_hooks(optimizer: optim.Optimizer) -> bool:
    # An optimizer that wraps another may not have called its base's constructor.
    return bool(
        getattr(optimizer, "_optimizer_step_pre_hooks", None)
        or getattr(optimizer, "_optimizer_step_post_hooks", None)
    )


def are_same(these: Sequence[object], those: Sequence[object]) -> bool:
    """Whether they hold the very same objects."""
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _describe_own(group: Group) -> library.Optimizer:
    rate = options.plain(group.get("lr"))
    lr = rate if isinstance(rate, int | float) else 0
    return library.Optimizer(Algorithm.OWN, lr=lr, options=options.encode(group))


class JobOptimizer:
    def __init__(self, optimizer: optim.Optimizer) -> None:
        self.name = type(optimizer).__name__
        if not isinstance(optimizer, optim.Optimizer):
            raise UsageError(f"distribute() takes a torch.optim.Optimizer, not a {self.name}")
        if any(group.get("differentiable") for group in optimizer.param_groups):
            raise UsageError("no gradient can flow through a job's steps: use differentiable=False")
        self.optimizer = optimizer
        self.real_step: Callable[..., Any] = optimizer.step
        # Each class that has made an optimizer gets its own wrapper of the `step` that it inherits.
        step = _unwrapped(optimizer.step)
        # The class of torch.optim whose step it takes, if any.
        self.stock = next(
            (
                kind
                for kind in type(optimizer).__mro__
                if kind.__module__.startswith("torch.optim.")
                and step is _unwrapped(getattr(kind, "step", None))
            ),
            None,
        )
        native = _NATIVE.get(self.stock) if self.stock and not _has_hooks(optimizer) else None
        self._algorithm = Algorithm.OWN if native is None else native
        self.is_own = native is None
        # The last description of the groups, and the objects that it was made from.
        self._described: list[library.Optimizer] = []
        self._settings: list[object] = []

    def check_servers_can_run(self, way_out: str) -> None:
        if self.is_own:
            hooks = " with step hooks" if _has_hooks(self.optimizer) else ""
            raise UsageError(
                f"the servers cannot run {self.name}{hooks}. Use SGD, Adam, AdamW, Adagrad or "
                f"RMSprop; any other needs {way_out}"
            )

    def is_stock(self) -> bool:
        """Whether Paceline's kernels take the same step as it would now."""
        return not self.is_own and not _has_hooks(self.optimizer)

    def is_divisible(self) -> bool:
        """Whether it may step some of its tensors alone. A hook would see the rest not yet new."""
        return not _has_hooks(self.optimizer) and len(family(self.optimizer)) == 1

    def check_no_new_hooks(self) -> None:
        if not self.is_own and _has_hooks(self.optimizer):
            raise UsageError("register an optimizer's step hooks before distribute()")

    def parameters(self) -> list[torch.Tensor]:
        parameters: list[torch.Tensor] = []
        for group in self.optimizer.param_groups:
            parameters += group["params"]
        return parameters

    def hyperparameters(self) -> list[library.Optimizer]:
        """Each group's hyperparameters, as they are now. Callers share them, and change none."""
        groups = self.optimizer.param_groups
        settings: list[object] = [self._initial_accumulator_value()]
        for group in groups:
            settings += group, *group, *group.values()
        if not are_same(settings, self._settings):
            self._described = list(map(self._describe, groups))
            self._settings = settings if all(map(options.is_immutable, groups)) else []
        return self._described

    def as_own(self) -> list[library.Optimizer]:
        """Each group's hyperparameters, in the form for an optimizer that trainers run."""
        return [_describe_own(group) for group in self.optimizer.param_groups]

    def step(self, closure: Closure | None, device: torch.device) -> None:
        """The real step, over the gradients that the parameters have."""
        losses = [torch.tensor(closure.loss, device=device)] if closure else []

        def replay() -> torch.Tensor:
            if not losses:
                raise UsageError(
                    f"{self.name} called its closure twice, but a step has one gradient. "
                    "LBFGS needs max_iter=1 and no line search"
                )
            return losses.pop()

        # The program may be in any of these modes when a step is due.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            self.real_step(*([replay] if closure else []))

    def _describe(self, group: Group) -> library.Optimizer:
        if self.is_own:
            return _describe_own(group)
        described = library.Optimizer(
            Algorithm.ADAMW if group.get("decoupled_weight_decay") else self._algorithm,
            **{name: bool(group[name]) for name in _FLAGS if name in group},
            **{name: float(group[name]) for name in _AMOUNTS if name in group},
        )
        if "betas" in group:
            described.beta1, described.beta2 = map(float, group["betas"])
        described.initial_accumulator_value = self._initial_accumulator_value()
        return described

    def _initial_accumulator_value(self) -> Any:
        """PyTorch ignores a group's own."""
        is_adagrad = self.stock is optim.Adagrad and not self.is_own
        return self.optimizer.defaults["initial_accumulator_value"] if is_adagrad else 0

    def loaded_state(self) -> Iterator[tuple[torch.Tensor, int, Sequence[torch.Tensor]]]:
        """Each parameter that has been updated before, how often, and its arrays of state."""
        for group in self.optimizer.param_groups:
            names = state_names(self._describe(group))
            for parameter in group["params"]:
                state = self.optimizer.state.get(parameter, {})
                arrays = [state[name] for name in names if state.get(name) is not None]
                # SGD counts no steps, and only its first differs from the rest.
                if updates := int(state.get("step", bool(arrays))):
                    yield parameter, updates, arrays

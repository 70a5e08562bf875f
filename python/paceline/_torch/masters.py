"""float32 master weights of the parameters that a model has in 16 bits.

An update is often smaller than a 16-bit weight's last place, and would be rounded away. So
optimizers step the masters, with float32 gradients and state, and the model gets them rounded.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from paceline._torch.copying import copy_together
from paceline._torch.snapshots import family


def is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.bfloat16, torch.float16)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if is_narrow(tensor) else tensor


def room_like(parameter: torch.Tensor) -> torch.Tensor:
    """For its gradient or its optimizer's state. A fused optimizer needs them laid out as it is,
    such as channels last, and on a CPU does not check that."""
    return torch.empty_like(parameter, dtype=torch.float32)


def set_gradient(parameter: torch.Tensor, gradient: torch.Tensor | None) -> None:
    """PyTorch would refuse a float32 gradient for a 16-bit parameter."""
    if gradient is None or gradient.dtype == parameter.dtype:
        parameter.grad = gradient
    else:
        parameter.grad = parameter.new_empty(()).expand_as(parameter)
        parameter.grad.data = gradient


def widen_state(optimizer: Optimizer, parameters: Iterable[torch.Tensor]) -> None:
    """It has their type if it is from steps without Paceline, or from load_state_dict()."""
    members = list(family(optimizer))
    states = [dict.get(each.state, p) for p in parameters for each in members]
    for state in (each for each in states if isinstance(each, dict)):
        state.update({k: widened(v) for k, v in state.items() if isinstance(v, torch.Tensor)})


class Masters:
    """Those of a process that steps its optimizers itself."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        with torch.inference_mode(False):
            self._masters = {p: p.detach().float() for p in parameters if is_narrow(p)}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return tensor in self._masters

    def adopt(self, tensor: torch.Tensor, master: torch.Tensor) -> None:
        """Copies the master that another process has, if the tensor needs one."""
        if is_narrow(tensor) and tensor not in self._masters:
            with torch.inference_mode(False):
                self._masters[tensor] = master.clone()

    def release(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors if self._masters else ():
            self._masters.pop(tensor, None)

    def value_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """What the job stores of any tensor. Where the script has changed it, that counts."""
        values = tensor.detach()
        if (master := self._masters.get(tensor)) is None:
            return values
        if not torch.equal(rounded := master.to(tensor.dtype), values):
            master.copy_(torch.where(rounded == values, master, values))
        return master

    @torch.no_grad()
    def load(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        tensor.copy_(value)
        if tensor in self._masters:
            self._masters[tensor].copy_(value)

    def _may_have_changed(self, narrow: Mapping[torch.Tensor, torch.Tensor]) -> list[bool]:
        """value_of() would wait for a GPU once for each tensor, and this does once for all."""
        values = list(narrow.values())
        if not values or values[0].is_cpu or not all(each.numel() for each in values):
            return [True] * len(values)
        differences = [torch.empty_like(each) for each in values]
        copy_together(differences, [self._masters[parameter] for parameter in narrow])
        torch._foreach_sub_(differences, values)
        return (torch.stack(torch._foreach_norm(differences, 1)) != 0).tolist()

    @contextlib.contextmanager
    def in_place(
        self, optimizer: Optimizer
    ) -> Iterator[Callable[[Callable[[], Any]], Callable[[], Any]]]:
        """Around a step. Yields a decorator for a closure, which needs the model as it was."""
        groups = optimizer.param_groups if self._masters else ()
        narrow = {p: p.data for group in groups for p in group["params"] if p in self._masters}
        if narrow:
            widen_state(optimizer, narrow)

        def swap_in() -> None:
            changed = self._may_have_changed(narrow)
            for parameter, has_changed in zip(narrow, changed, strict=True):
                parameter.data = (
                    self.value_of(parameter) if has_changed else self._masters[parameter]
                )

        def swap_out() -> None:
            for parameter, values in narrow.items():
                self._masters[parameter] = parameter.data  # The step may have assigned to it.
                parameter.data = values
            copy_together(list(narrow.values()), [self._masters[p] for p in narrow])

        def with_model(closure: Callable[[], Any]) -> Callable[[], Any]:
            def call() -> Any:
                swap_out()
                try:
                    return closure()
                finally:
                    swap_in()

            return call

        swap_in()
        try:
            yield with_model
        finally:
            swap_out()

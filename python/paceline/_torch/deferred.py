"""A pass's mean gradient, which stays with the workers that hold it until the script looks at it.

Each `.grad` is then a `Deferred`. It takes note of clipping and of being zeroed. Any other use
fetches the mean, and turns all of them into plain tensors, in place.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import TensorWeakRef

from paceline._torch.masters import room_like
from paceline._torch.stand_ins import WITHOUT_VALUES, is_number, name_of

Values = Callable[[torch.Tensor], torch.Tensor]  # By parameter.

_NOT_A_NUMBER = torch.tensor(float("nan"), dtype=torch.float32, device="cpu")


class Deferred(torch.Tensor):
    """Code that gets past PyTorch's Python layer finds it full of NaNs."""

    source: "DeferredMean"
    parameter: torch.Tensor
    # What has been done to it, in this order.
    scale: float | None = None
    limit: float | None = None
    is_zero = False

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        keywords, name = keywords or {}, name_of(function)
        if name in WITHOUT_VALUES or name == "requires_grad_":
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **keywords)
        if arguments and _note(name, arguments[0], [*arguments[1:], *keywords.values()], keywords):
            return arguments[0]
        for leaf in tree_leaves((arguments, keywords)):
            if isinstance(leaf, Deferred):
                leaf.source.resolve()
        return function(*arguments, **keywords)


def _note(name: str, target: Any, rest: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Only what the job's kernels can do later with the same bits."""
    targets: Sequence[Any] = target if isinstance(target, list | tuple) else [target]
    if not all(isinstance(each, Deferred) for each in targets) or not all(map(is_number, rest)):
        return False
    change: dict[str, float]
    match name.removeprefix("_foreach_"), rest:
        case "zero_", []:
            change = {"is_zero": True}
        case "mul_" | "__imul__", [factor] if all(t.scale is t.limit is None for t in targets):
            change = {"scale": float(factor)}
        case "clamp_", [low, high] if low == -high < 0 and list(keywords) != ["max", "min"]:
            change = {"limit": float(high)}
        case _:
            return False
    if any(each.is_zero or ("limit" in change and each.limit) for each in targets):
        return False
    for each in targets:
        vars(each).update(change)
    return True


class DeferredMean:
    def __init__(self, parameters: Sequence[torch.Tensor], fetch: Callable[[], Values]) -> None:
        self.parameters, self._fetch = parameters, fetch
        self._gradients: list[TensorWeakRef] = []

    def attach(self, on_fetch: Callable[[Iterator[torch.Tensor]], None]) -> None:
        """Sets each parameter's `.grad`. `on_fetch` gets all the values as the job has them."""
        self._on_fetch = on_fetch
        with torch.inference_mode(False):
            for parameter in self.parameters:
                blank = _NOT_A_NUMBER.expand(parameter.shape)
                is_float = parameter.dtype == torch.float32
                like = blank if is_float else parameter.new_empty(()).expand_as(parameter)
                gradient: Deferred = torch.Tensor._make_subclass(Deferred, like)
                gradient.source, gradient.parameter = self, parameter
                with torch._C.DisableTorchFunctionSubclass():
                    parameter.grad = gradient
                    if not is_float:
                        gradient.data = blank
                self._gradients.append(TensorWeakRef(gradient))

    def is_whole(self, gradients: Sequence[Deferred]) -> bool:
        """Whether those are all of it, as it came."""
        untouched = (g for g in gradients if g.scale is g.limit is None and not g.is_zero)
        return len(gradients) == len(set(map(id, untouched))) == len(self.parameters)

    def resolve(self) -> None:
        """Gives their values to those that the script still has."""
        if not self._gradients:
            return
        with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(False), torch.no_grad():
            alive = [gradient for each in self._gradients if (gradient := each()) is not None]
            self._gradients = []
            if not all(gradient.is_zero for gradient in alive):
                values_of = self._fetch()
                self._on_fetch(map(values_of, self.parameters))
            for gradient in alive:
                if gradient.is_zero:
                    values = _NOT_A_NUMBER.new_zeros(gradient.shape)
                else:
                    values = room_like(gradient.parameter).copy_(values_of(gradient.parameter))
                    if gradient.scale is not None:
                        values.mul_(gradient.scale)
                    if gradient.limit is not None:
                        values.clamp_(-gradient.limit, gradient.limit)
                gradient.data = values
                vars(gradient).clear()
                gradient.__class__ = torch.Tensor

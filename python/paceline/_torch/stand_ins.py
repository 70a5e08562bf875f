"""What a parameter has for its `.grad` while the values are not in this trainer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from paceline._core.errors import UsageError

_ALIASES = {"data", "detach", "detach_", "requires_grad_"}
WITHOUT_VALUES = {
    *("shape", "size", "dim", "ndim", "numel", "dtype", "device", "layout", "is_sparse", "is_cpu"),
    *("is_cuda", "is_floating_point", "grad_fn", "requires_grad", "__hash__", "__len__"),
}


class StandIn(torch.Tensor):
    """It notes what can be done to a gradient without its values: zeroing, scaling and clamping."""

    refusal: str  # For any other use.
    is_zero: bool
    is_finite: bool
    scale: float
    limit: float | None

    @classmethod
    def of(cls, parameter: torch.Tensor, refusal: str, *, is_finite: bool = True) -> "StandIn":
        blank = torch.zeros((), dtype=parameter.dtype, device=parameter.device)
        stand_in: StandIn = blank.expand(parameter.shape).as_subclass(cls)
        stand_in.refusal, stand_in.is_finite = refusal, is_finite
        stand_in.is_zero, stand_in.scale, stand_in.limit = False, 1.0, None
        return stand_in

    def __repr__(self) -> str:  # type: ignore[override]
        return f"a gradient of shape {list(self.shape)} that the job holds"

    def _multiply(self, factor: Any) -> None:
        self.scale *= float(factor)
        self.limit = self.limit and self.limit * abs(float(factor))

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        name = name_of(function)
        first, *rest = *arguments, *keywords.values()
        if name in _ALIASES:
            return first
        if name in WITHOUT_VALUES or name == "__set__":
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **keywords)

        targets = first if isinstance(first, list | tuple) else [first]
        held = [each for each in targets if isinstance(each, StandIn)]
        if not held or not all(map(is_number, rest)) or not all(_note(s, name, rest) for s in held):
            leaves = tree_leaves((arguments, keywords))
            raise UsageError(next(each for each in leaves if isinstance(each, StandIn)).refusal)
        if real := [each for each in targets if not isinstance(each, StandIn)]:
            function(real, *arguments[1:], **keywords)
        return first


def name_of(function: Any) -> str:
    """Of a method, or of the property that is being read."""
    name: str = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", "") if name == "__get__" else name


def is_number(value: object) -> bool:
    return isinstance(value, int | float) or (type(value) is torch.Tensor and value.numel() == 1)


def _note(stand_in: StandIn, name: str, numbers: Sequence[Any]) -> bool:
    """Returns False for an operation that needs the values."""
    match name.removeprefix("_foreach_"), numbers:
        case "zero_", []:
            stand_in.is_zero = True
        case "mul_" | "__imul__", [factor]:
            stand_in._multiply(factor)
        case "div_" | "__itruediv__" | "__idiv__", [divisor]:
            stand_in._multiply(1 / divisor)
        case "clamp_" | "clip_", [low, high] if low == -high < 0:
            stand_in.limit = min(float(high), stand_in.limit or float(high))
        case "_amp_foreach_non_finite_check_and_unscale_", [found, factor]:
            stand_in._multiply(factor)
            if not stand_in.is_finite:
                found.fill_(1)
        case _:
            return False
    return True

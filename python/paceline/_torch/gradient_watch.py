"""Finds a body that changes a micro-batch's gradient in a way that averaging does not survive.

Scaling, masking and adding commute with the mean. Clamping and normalizing do not. So from the end
of backward() on, each tensor that is computed from a gradient is marked as linear in it or not.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_SCALING = {"mul", "multiply", "div", "divide", "true_divide", "truediv"}
_LINEAR = {
    *("add", "sub", "neg", "sum", "mean", "lerp", "matmul", "mm", "clone", "detach", "copy", "to"),
    *("view", "view_as", "reshape", "flatten", "t", "transpose", "permute", "contiguous", "float"),
    *("cat", "stack", "split", "chunk", "squeeze", "unsqueeze", "expand", "narrow", "coalesce"),
    *(
        "get",
        "getitem",
        "setitem",
        "masked_fill",
        "index_fill",
        "where",
        "tril",
        "triu",
        "to_dense",
    ),
    # These leave finite gradients as they are, or read nothing but a shape.
    *("nan_to_num", "amp_foreach_non_finite_check_and_unscale", "zero", "fill", "set"),
}
_WITHOUT_VALUES = ("_like", "new_", "size", "dim", "numel", "stride", "is_", "hash", "len")


def _operation(function: Any) -> str:
    """`mul` for Tensor.mul_, __imul__, __rmul__ and _foreach_mul_."""
    name: str = getattr(function, "__name__", "")
    if name.startswith(("__i", "__r")) and name[3:-2] in _SCALING | _LINEAR:
        return name[3:-2]
    return name.removeprefix("_foreach_").strip("_")


def _place(tensor: object) -> int | None:
    """Views of a tensor have the same."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return None
    return int(tensor.untyped_storage()._cdata)


class GradientWatch(TorchFunctionMode):
    def __init__(self, parameters: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._parameters = parameters
        self.restart()

    def restart(self) -> None:
        """After each backward()."""
        gradients = (parameter.grad for parameter in self._parameters)
        # By their places, the tensors that follow from gradients, and what has bent them, if
        # anything.
        self._marks: dict[int | None, tuple[torch.Tensor, str]] = {
            _place(each): (each, "") for each in gradients if each is not None
        }
        self._marks.pop(None, None)
        self._has_read = False  # The script has a Python number that follows from a gradient.

    def find_bent(self) -> tuple[torch.Tensor, str] | None:
        """A parameter whose gradient is no longer linear, and the operation that made it so."""
        for parameter in self._parameters:
            if cause := self._marks.get(_place(parameter.grad), (None, ""))[1]:
                return parameter, cause
        return None

    def __torch_function__(
        self,
        function: Any,
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        leaves = tree_leaves((arguments, keywords))
        causes = [self._marks[place][1] for place in map(_place, leaves) if place in self._marks]
        name = _operation(function)
        if not causes or any(part in name for part in _WITHOUT_VALUES):
            return result
        if name in ("item", "tolist", "bool", "float") and not isinstance(result, torch.Tensor):
            self._has_read = self._has_read or name != "bool"
            return result

        is_by_number = any(type(leaf) is float for leaf in leaves) and self._has_read
        if name in _SCALING and is_by_number:
            cause = "a factor that follows from its norm"
        else:
            cause = next(filter(None, causes), "" if name in _SCALING | _LINEAR else f"{name}()")
        raw = function.__name__
        writes = name == "setitem" or raw.startswith("__i") or (raw[-1] == "_" != raw[-2])
        for target in tree_leaves(arguments[0] if writes else result):
            if (place := _place(target)) is not None and (cause or place not in self._marks):
                self._marks[place] = (target, cause)
        return result

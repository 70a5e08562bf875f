"""A table's weight, as a parameter that has a shape and a gradient but no values of its own.

A weight is a `Handle` during a body, and between bodies too once it is only a placeholder. The
functions at the end of this file take a table through those states.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._dynamo
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from paceline._torch import lookups
from paceline._torch.tables import Gather, Table

_LOOKUPS: dict[object, Callable[..., torch.Tensor]] = {
    F.embedding: lookups.embedding,
    F.embedding_bag: lookups.embedding_bag,
}
_PROPERTIES_WITH_VALUES = {"data", "T", "mT", "H", "mH", "real", "imag"}
_CALLS_WITHOUT_VALUES = {
    *("size", "dim", "ndimension", "numel", "nelement", "element_size", "get_device"),
    *("is_floating_point", "is_complex", "is_inference", "__len__", "__hash__", "__dir__"),
    *("requires_grad_", "register_hook", "register_post_accumulate_grad_hook", "retain_grad"),
    *("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "grad", "backward"),
}
_WRITING_OPERATORS = {
    f"__{name}__"
    for name in ("setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ifloordiv", "imod", "ipow")
}


class Handle(nn.Parameter):
    """Lookups go to the table. Whatever else needs its values gets all of them, or is refused."""

    table: Table
    _own_class: type[torch.Tensor]

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        cls,
        function: Any,
        types: object,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        name = getattr(function, "__name__", "")
        with torch._C.DisableTorchFunctionSubclass():
            if function in _LOOKUPS and isinstance(arguments[1], Handle):
                return _LOOKUPS[function](arguments[1].table, arguments[0], **keywords)
            is_property = name in ("__get__", "__set__", "__delete__")
            if name in _CALLS_WITHOUT_VALUES or (
                is_property
                and getattr(function.__self__, "__name__", "") not in _PROPERTIES_WITH_VALUES
            ):
                return function(*arguments, **keywords)
        if name == "__set__" and arguments[0].table.settle_in(arguments[1]):
            return None  # From model.cpu() or model.float(), which change no value.
        is_in_place = name.endswith("_") and not name.endswith("__")
        if is_in_place or name in _WRITING_OPERATORS or name == "__set__":
            _refuse_writes(arguments[0] if arguments else keywords)
        _refuse_writes(keywords.get("out"))
        if name == "__get__" and function.__self__.__name__ == "data":
            return arguments[0].table.whole().detach()  # Its writes can be seen, unlike `.data`'s.
        arguments, keywords = tree_map_only(Handle, _whole, (arguments, keywords))
        return function(*arguments, **keywords)

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return copy.deepcopy(self._as_parameter(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_parameter().__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Parameter of the table {self.table.info.name}, {list(self.table.info.shape)}"

    def _as_parameter(self) -> nn.Parameter:
        return nn.Parameter(self.table.whole(), self.requires_grad)


# torch.compile() breaks its graph at a lookup, as it does for any sparse embedding.
getattr(torch._dynamo.config, "nontraceable_tensor_subclasses", set[type]()).add(Handle)


def _whole(handle: Handle) -> torch.Tensor:
    return handle.table.whole()


def _refuse_writes(targets: object) -> None:
    for target in tree_leaves(targets):
        if isinstance(target, Handle):
            target.table.refuse_write()


def attach(table: Table, gather: Gather) -> None:
    """From now on `gather` reads the table's rows, which the job holds."""
    table.attach(gather)
    if table.is_placeholder_between_bodies:
        _cover(table)


def enter_body(table: Table) -> None:
    table.enter_body()
    if not table.is_placeholder_between_bodies:
        _cover(table)


def leave_body(table: Table) -> None:
    if not table.is_placeholder_between_bodies:
        _uncover(table.weight)
    table.leave_body()


def _cover(table: Table) -> None:
    """Makes the weight a handle in place, since modules and optimizers hold the parameter."""
    vars(table.weight).update(table=table, _own_class=type(table.weight))
    table.weight.__class__ = Handle


def _uncover(weight: torch.Tensor) -> None:
    del vars(weight)["table"]
    weight.__class__ = vars(weight).pop("_own_class")

"""F.embedding and F.embedding_bag over a table, with sparse gradients."""

from typing import Any

import torch
import torch.nn.functional as F

from paceline._core.errors import UsageError
from paceline._torch.tables import Table


def check_options(
    name: str, max_norm: float | None, scale_grad_by_freq: bool, mode: str = ""
) -> None:
    if max_norm is not None:
        raise UsageError(
            f"max_norm would change {name} at every lookup, but only the optimizer may change a "
            "table. Scale the rows that the lookup returns instead"
        )
    if scale_grad_by_freq:
        raise UsageError(
            f"{name} has sparse gradients, which do not go with scale_grad_by_freq: leave it out"
        )
    if mode == "max":
        raise UsageError(
            f"{name} has sparse gradients, which PyTorch lacks for mode='max': use sparse=False"
        )


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weight: torch.Tensor,
        table: Table,
        ids: torch.Tensor,
        shape: torch.Size,
        padding: int | None,
        device: torch.device,
    ) -> torch.Tensor:
        """`ids` are on the host, and the rows go to `device`."""
        ctx.table, ctx.padding, ctx.size, ctx.home = table, padding, weight.shape, weight.device
        ctx.save_for_backward(ids, table.places_of(ids))
        return table.rows(ids, shape, padding, device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        ctx.table.check_can_learn()
        ids, places = ctx.saved_tensors
        if gradient.is_sparse:  # From a bag, which has left its padding out.
            places, gradient = (
                places.to(gradient.device)[gradient._indices()[0]],
                gradient._values(),
            )
        else:
            gradient = gradient.reshape(len(ids), ctx.size[1])
            if ctx.padding is not None:
                real = ids != ctx.padding
                places, gradient = places[real], gradient[real]
        places, gradient = places[None].to(ctx.home), gradient.to(ctx.home)
        sparse = torch.sparse_coo_tensor(places, gradient, ctx.size, check_invariants=False)
        return sparse, None, None, None, None, None


def _look_up(
    table: Table,
    given: torch.Tensor,
    ids: torch.Tensor,
    shape: tuple[int, ...],
    padding: int | None,
) -> torch.Tensor:
    """The rows are on a GPU if the weight is, or the ids as they were `given`."""
    with torch._C.DisableTorchFunctionSubclass():
        device = table.weight.device if given.is_cpu else given.device
        rows: torch.Tensor = _Lookup.apply(table.weight, table, ids, shape, padding, device)  # type: ignore[no-untyped-call]
    return rows


def embedding(
    table: Table,
    ids: torch.Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    scale_grad_by_freq: bool = False,
    **_: object,
) -> torch.Tensor:
    check_options(table.info.name, max_norm, scale_grad_by_freq)
    return _look_up(table, ids, table.take_ids(ids), ids.shape, table.padding(padding_idx))


def embedding_bag(
    table: Table,
    ids: torch.Tensor,
    offsets: torch.Tensor | None,
    padding_idx: int | None,
    **options: Any,
) -> torch.Tensor:
    """PyTorch's own, over the rows of these ids in their order."""
    check_options(
        table.info.name, options["max_norm"], options["scale_grad_by_freq"], options["mode"]
    )
    flat, padding = table.take_ids(ids), table.padding(padding_idx)
    rows = _look_up(table, ids, flat, flat.shape, padding)
    places, padding_place = torch.arange(len(flat), device="cpu"), None
    if padding is not None and (is_padding := flat == padding).any():
        padding_place = int(places[is_padding][0])
        places.masked_fill_(is_padding, padding_place)
    options |= {"sparse": True, "padding_idx": padding_place}
    offsets = None if offsets is None else offsets.to(rows.device, torch.int64)
    return F.embedding_bag(places.view(ids.shape).to(rows.device), rows, offsets, **options)

"""Tensors that can be the ids of a table's rows."""

import torch

from paceline._core.errors import UsageError

_ID_TYPES = (
    *(torch.int64, torch.int32, torch.int16, torch.int8),
    *(torch.uint64, torch.uint32, torch.uint16, torch.uint8),
)


def is_ids(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in _ID_TYPES
        and value.layout == torch.strided
        and not value.is_nested
    )


def host_ids(name: str, ids: torch.Tensor) -> torch.Tensor:
    """Returns the ids flat, contiguous and as int64, which keeps the bits of a uint64."""
    if not is_ids(ids):
        given = type(ids).__name__
        if isinstance(ids, torch.Tensor):
            given = f"{'nested' if ids.is_nested else ids.layout} tensor of {ids.dtype}"
        raise UsageError(f"{name} takes a dense tensor of whole numbers as ids, not a {given}")
    return ids.to("cpu", torch.int64).contiguous().view(-1)

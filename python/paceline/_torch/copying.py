"""Copies many tensors at once."""

from collections.abc import Sequence

import torch

from paceline._core import library

# A larger model's gradient has left the cache before anybody reads it.
MOST_CACHED_FLOATS = 1 << 23
_FEWEST_FLOATS_A_CALL = 1 << 13


def copy(targets: list[torch.Tensor], sources: list[torch.Tensor], *, streaming: bool) -> None:
    """`streaming` writes past the cache, which spares reading the targets' memory first."""
    if streaming:
        rest = [pair for pair in zip(targets, sources, strict=True) if not _stream(*pair)]
        targets, sources = [target for target, _ in rest], [source for _, source in rest]
    if not sources:
        return
    # For a small model, torch.no_grad() would cost as much as the copy.
    was_enabled = torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        torch._foreach_copy_(targets, sources)
    finally:
        torch._C._set_grad_enabled(was_enabled)


def _stream(target: torch.Tensor, source: torch.Tensor) -> bool:
    """False if `source` is short, or its memory is not simply its values."""
    if not (
        target.numel() >= _FEWEST_FLOATS_A_CALL
        and type(source) is torch.Tensor
        and (source.shape, source.dtype, source.is_cpu) == (target.shape, torch.float32, True)
        and source.is_contiguous()
        and not source.is_neg()
        and not source._is_zerotensor()
    ):
        return False
    library.load().paceline_stream(source.data_ptr(), source.numel(), target.data_ptr())
    return True


def copy_together(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """In few kernels of a GPU.

    One copy that changes its layout would give each of a list's a kernel of its own. And before
    2026, PyTorch took the first target's type for that of all.
    """
    alike: dict[object, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    for target, source in zip(targets, sources, strict=True):
        kind = target.device, target.dtype, source.dtype, target.is_contiguous()
        some_targets, their_sources = alike.setdefault(kind, ([], []))
        some_targets.append(target)
        their_sources.append(source)
    for lists in alike.values():
        torch._foreach_copy_(*lists)

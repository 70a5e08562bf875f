"""A body's own calls of PyTorch's clipping, which would see one micro-batch and not the step."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import utils

from paceline._core.errors import UsageError
from paceline._torch.exchange import Clipping

Tensors = torch.Tensor | Iterable[torch.Tensor]


@contextlib.contextmanager
def watch_clipping(
    clipping: Clipping | None,
    trained: Sequence[torch.Tensor],
    micro_batches: int,
    in_body: Callable[[], bool],
) -> Iterator[None]:
    """A call that repeats what distribute() was given does nothing. Any other is an error.

    Without `clipping`, the body is an inner loop, and its script has a better place for the call.
    """
    norm, value = clipping or (None, None)

    def is_the_jobs(
        option: str, given: float | None, limit: float, tensors: list[torch.Tensor]
    ) -> bool:
        if not in_body() or limit == math.inf or (given is None and micro_batches == 1):
            return False
        clipped = set(map(id, tensors))
        if clipped.isdisjoint(map(id, trained)):
            return False
        if clipping is None:
            raise UsageError(
                f"in the inner loop, {option}_() would clip one micro-batch and not the step. "
                "Move it after that loop"
            )
        if limit != given or any(p.grad is not None and id(p) not in clipped for p in trained):
            raise UsageError(
                f"in the body, {option}_() would clip one micro-batch and not the step. "
                f"Call distribute(..., {option}={limit}), which clips all trained parameters"
            )
        return True

    def by_norm(
        parameters: Tensors, max_norm: float, norm_type: float = 2.0, *rest: Any, **named: Any
    ) -> Any:
        tensors = _listed(parameters)
        if not is_the_jobs("clip_grad_norm", norm, max_norm, tensors):
            return real_by_norm(tensors, max_norm, norm_type, *rest, **named)
        if float(norm_type) != 2:
            raise UsageError("the job clips by the Euclidean norm: leave norm_type out")
        gradients = [p.grad for p in tensors if p.grad is not None]
        return utils.get_total_norm(
            [g.coalesce().values() if g.is_sparse else g for g in gradients]
        )

    def with_norm(parameters: Tensors, max_norm: float, *rest: Any, **named: Any) -> None:
        tensors = _listed(parameters)
        if not is_the_jobs("clip_grad_norm", norm, max_norm, tensors):
            real_with_norm(tensors, max_norm, *rest, **named)

    def by_value(parameters: Tensors, clip_value: float, *rest: Any, **named: Any) -> None:
        tensors = _listed(parameters)
        if not is_the_jobs("clip_grad_value", value, clip_value, tensors):
            real_by_value(tensors, clip_value, *rest, **named)

    with (
        diverted(utils.clip_grad_norm_, by_norm) as real_by_norm,
        diverted(utils.clip_grads_with_norm_, with_norm) as real_with_norm,
        diverted(utils.clip_grad_value_, by_value) as real_by_value,
    ):
        yield


def _listed(tensors: Tensors) -> list[torch.Tensor]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


@contextlib.contextmanager
def diverted(decorated: Any, instead: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Replaces the function inside its decorator, as the program may have imported it by name."""
    (cell,) = decorated.__closure__
    real, cell.cell_contents = cell.cell_contents, instead
    try:
        yield real
    finally:
        cell.cell_contents = real
